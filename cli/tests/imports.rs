//! Crates import only the way that docs/architecture.md gives, and no source files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, ImplItem, Item, Type, UseTree, Visibility};

/// Each crate's folder, and the crates of ours that it may import.
const CRATES: [(&str, &[&str]); 10] = [
    ("spank-plugin/slurm-spank", &["protocol"]),
    ("spank-plugin", &["protocol"]),
    ("crates/protocol", &[]),
    ("crates/model", &["protocol"]),
    ("crates/analysis", &["model"]),
    ("crates/store", &["model"]),
    ("crates/host", &["model"]),
    ("crates/monitor", &["protocol", "model", "analysis", "store", "host"]),
    ("cli", &["protocol", "model", "analysis", "store", "host", "monitor"]),
    ("tests", &[]),
];

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[test]
fn crates_import_one_way() {
    assert_eq!(
        fs::read_dir(repository().join("crates")).unwrap().count(),
        CRATES.iter().filter(|(folder, _)| folder.starts_with("crates/")).count()
    );
    for (folder, allowed) in CRATES {
        let text = fs::read_to_string(repository().join(folder).join("Cargo.toml")).unwrap();
        let manifest: toml::Table = toml::from_str(&text).unwrap();
        let dependencies = manifest["dependencies"].as_table().unwrap().keys();
        for name in dependencies.filter_map(|name| name.strip_prefix("mpi-check")) {
            assert!(allowed.contains(&name.trim_start_matches('-')), "{folder} imports mpi-check{name}");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles: Vec<String> = CRATES.iter().flat_map(|(folder, _)| circles(&repository().join(folder))).collect();
    assert!(circles.is_empty(), "\n{}", circles.join("\n\n"));
}

#[test]
fn a_circle_is_seen_through_exports_and_methods() {
    let count = |root: &str, a: &str, b: &str| {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("src")).unwrap();
        for (file, text) in [("lib", format!("mod a; mod b; {root}").as_str()), ("a", a), ("b", b)] {
            fs::write(folder.path().join(format!("src/{file}.rs")), text).unwrap();
        }
        circles(folder.path()).len()
    };
    let exports = "pub use a::A; pub use b::B;";
    assert_eq!(count(exports, "pub struct A(crate::B);", "pub struct B;"), 0);
    assert_eq!(count(exports, "pub struct A(crate::B);", "use super::{A as C}; pub struct B(Box<C>);"), 1);
    let methods = "impl super::T { pub fn a(&self) {} }";
    assert_eq!(count("struct T;", methods, ""), 0);
    assert_eq!(count("struct T; fn f(t: T) { t.a() }", methods, ""), 1);
}

type Name = Vec<String>;

/// A source file, without its tests.
#[derive(Default)]
struct Module {
    file: PathBuf,
    /// What each `use` makes a name stand for.
    aliases: BTreeMap<String, Name>,
    /// The paths in its code, and those of its private `use` lines.
    paths: BTreeSet<Name>,
    /// The names after `Self::`, or after a variable and a dot.
    members: BTreeSet<String>,
    /// The type and name of each method, but for those of traits.
    methods: Vec<(Name, String)>,
}

fn is_test(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| attribute.meta.to_token_stream().to_string() == "cfg (test)")
}

impl Module {
    /// Reads a file, and its children from `folder`.
    fn read(file: PathBuf, folder: &Path, name: Name, all: &mut BTreeMap<Name, Module>) {
        let items = syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap().items;
        let mut module = Module { file, ..Module::default() };
        for item in &items {
            match item {
                Item::Mod(child) if is_test(&child.attrs) => {}
                Item::Mod(child) if child.content.is_none() => {
                    let below = folder.join(child.ident.to_string());
                    let file = Some(below.with_extension("rs")).filter(|file| file.exists());
                    let name = [&name[..], &[child.ident.to_string()]].concat();
                    Module::read(file.unwrap_or(below.join("mod.rs")), &below, name, all);
                }
                Item::Use(line) => module.note_use(&line.tree, Name::new(), matches!(line.vis, Visibility::Inherited)),
                _ => module.note_code(item.to_token_stream()),
            }
            if let Item::Impl(block) = item
                && let (None, Type::Path(own)) = (&block.trait_, &*block.self_ty)
            {
                let own: Name = own.path.segments.iter().map(|segment| segment.ident.to_string()).collect();
                for member in &block.items {
                    if let ImplItem::Fn(method) = member {
                        module.methods.push((own.clone(), method.sig.ident.to_string()));
                    }
                }
            }
        }
        all.insert(name, module);
    }

    fn note_use(&mut self, tree: &UseTree, mut path: Name, is_private: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.note_use(&step.tree, path, is_private);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.note_use(tree, path.clone(), is_private));
            }
            UseTree::Glob(_) => return self.paths.extend([[path, vec!["*".into()]].concat()]),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(name) => (&name.ident, Some(name.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        self.paths.extend(is_private.then(|| path.clone()));
        // `use name;` only lets others name a macro of this file.
        if path.len() > 1 {
            self.aliases.insert(alias.unwrap_or(path.last().unwrap().clone()), path);
        }
    }

    /// Token by token, so that the arguments of macros count too.
    fn note_code(&mut self, code: TokenStream) {
        let (mut path, mut signs) = (Name::new(), String::new());
        for token in code {
            match token {
                TokenTree::Punct(sign) => {
                    signs.push(sign.as_char());
                    signs.extend((sign.spacing() == Spacing::Alone).then_some(' '));
                    continue;
                }
                TokenTree::Ident(word) if signs == ":: " => {
                    self.members.extend((path == ["Self"]).then(|| word.to_string()));
                    path.push(word.to_string());
                    self.paths.insert(path.clone());
                }
                TokenTree::Ident(word) if signs.ends_with(". ") && !signs.ends_with(".. ") => {
                    self.members.extend((!path.is_empty()).then(|| word.to_string()));
                }
                TokenTree::Ident(word) => {
                    path = vec![word.to_string()];
                    self.paths.insert(path.clone());
                }
                TokenTree::Group(group) => {
                    self.note_code(group.stream());
                    path.clear();
                }
                TokenTree::Literal(_) => {}
            }
            signs.clear();
        }
    }
}

/// The module that defines what `path` names in module `from`. `None` for a module itself.
fn definer(all: &BTreeMap<Name, Module>, from: &[String], path: &[String]) -> Option<Name> {
    let (first, rest) = path.split_first()?;
    let child = [from, &path[..1]].concat();
    match (first.as_str(), all[from].aliases.get(first)) {
        ("crate", _) => definer(all, &[], rest),
        ("self", _) => definer(all, from, rest),
        ("super", _) => definer(all, from.split_last()?.1, rest),
        _ if all.contains_key(&child) && !rest.is_empty() => definer(all, &child, rest),
        (_, Some(target)) if target[0] != *first || all.contains_key(&child) => {
            definer(all, from, &[target, rest].concat())
        }
        _ => (!all.contains_key(&child)).then(|| from.to_vec()),
    }
}

/// Each group of a crate's files that reach each other, as the imports among them.
fn circles(folder: &Path) -> BTreeSet<String> {
    let (source, mut all) = (folder.join("src"), BTreeMap::new());
    let root = ["lib.rs", "main.rs"].map(|name| source.join(name)).into_iter().find(|file| file.exists());
    Module::read(root.unwrap(), &source, Name::new(), &mut all);
    let mut imports: BTreeMap<(Name, Name), String> = BTreeMap::new();
    for (name, module) in &all {
        for path in &module.paths {
            imports.extend(definer(&all, name, path).map(|other| ((name.clone(), other), path.join("::"))));
        }
        // A method is imported by those that call it and share its type: the file that defines the type or adds to it.
        for (own, method) in &module.methods {
            let home = definer(&all, name, own);
            let by_type = [own.last().unwrap().clone(), method.clone()];
            let calls = |code: &Module| code.members.contains(method) || code.paths.contains(&by_type[..]);
            for (caller, code) in all.iter().filter(|(_, code)| calls(code)) {
                let adds = |(other, _): &(Name, String)| other.last() == own.last();
                if Some(caller) == home.as_ref() || code.methods.iter().any(adds) {
                    imports.insert((caller.clone(), name.clone()), format!(".{method}"));
                }
            }
        }
    }
    imports.retain(|(from, to), _| from != to);
    let mut reaches: BTreeSet<(&Name, &Name)> = imports.keys().map(|(from, to)| (from, to)).collect();
    for middle in all.keys() {
        let sources: Vec<&Name> = all.keys().filter(|from| reaches.contains(&(from, middle))).collect();
        let targets: Vec<&Name> = all.keys().filter(|to| reaches.contains(&(middle, to))).collect();
        reaches.extend(sources.iter().flat_map(|&from| targets.iter().map(move |&to| (from, to))));
    }
    let file = |name: &Name| all[name].file.strip_prefix(repository()).unwrap_or(&all[name].file).display();
    let circle = |start: &Name| {
        let within =
            imports.iter().filter(|((from, to), _)| reaches.contains(&(start, from)) && reaches.contains(&(to, start)));
        within.map(|((from, to), what)| format!("{} takes {what} from {}\n", file(from), file(to))).collect::<String>()
    };
    all.keys().filter(|name| reaches.contains(&(name, name))).map(circle).collect()
}
