//! Embeds the knowledge files.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    let knowledge = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("knowledge");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-changed={}", knowledge.display());
    // Listed, so that adding one takes no change to the code.
    for folder in ["causes", "signatures"] {
        let entry = |file: &PathBuf| format!("({:?}, include_str!({file:?}))", file.file_name().unwrap_or_default());
        let entries: Vec<String> = toml_files(&knowledge.join(folder))?.iter().map(entry).collect();
        fs::write(out.join(format!("{folder}.rs")), format!("&[{}]", entries.join(",")))?;
    }
    // Every launch reads these on every node, and JSON takes a fraction of the time.
    for file in [toml_files(&knowledge)?, toml_files(&knowledge.join("families"))?].concat() {
        let table: toml::Table =
            fs::read_to_string(&file)?.parse().map_err(|error| format!("{}: {error}", file.display()))?;
        let converted = out.join(file.strip_prefix(&knowledge)?).with_extension("json");
        fs::create_dir_all(converted.parent().unwrap_or(&out))?;
        fs::write(converted, serde_json::to_vec(&table)?)?;
    }
    Ok(())
}

fn toml_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    files.sort();
    Ok(files)
}
