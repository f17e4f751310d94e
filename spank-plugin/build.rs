fn main() {
    // Slurm unloads plugins after their last hook, while our thread and exit handler still need the code.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
