//! Embeds the knowledge files, so that adding one takes no change to the code.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let variable = |name| env::var(name).map_err(io::Error::other);
    let (package, out) = (variable("CARGO_MANIFEST_DIR")?, variable("OUT_DIR")?);
    for folder in ["causes", "signatures"] {
        let path = Path::new(&package).join("knowledge").join(folder);
        println!("cargo::rerun-if-changed={}", path.display());
        let mut entries = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|extension| extension == "toml") {
                entries.push(format!("({:?}, include_str!({:?}))", entry.file_name(), entry.path()));
            }
        }
        entries.sort();
        fs::write(Path::new(&out).join(format!("{folder}.rs")), format!("&[{}]", entries.join(",")))?;
    }
    Ok(())
}
