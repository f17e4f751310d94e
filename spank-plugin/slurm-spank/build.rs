//! Generates the raw bindings. For a Slurm outside the compiler's search path, set
//! `BINDGEN_EXTRA_CLANG_ARGS=-I/its/include`.

use std::env;
use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    bindgen::builder()
        .header("../../include/spank_wrapper.h")
        .allowlist_function("spank_(context|get_item|option_register|getenv|setenv|unsetenv)")
        .allowlist_function("slurm_(api_version|error|info|debug)")
        // An enum of every Slurm error, to which each release adds.
        .blocklist_type("slurm_err_t|spank_err_t")
        .raw_line("pub type spank_err_t = ::std::ffi::c_int;")
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .map_err(|error| format!("{error}; are Slurm's headers installed (libslurm-dev or slurm-devel)?"))?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
