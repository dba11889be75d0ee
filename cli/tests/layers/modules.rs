//! A crate's modules, and the files that define what each of them names.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree, Visibility};

/// The text of each file, by its path below `src/`.
pub type Sources = BTreeMap<String, String>;
/// For each file, the other files that it imports from, each with one of the items.
pub type Imports = BTreeMap<String, BTreeMap<String, String>>;

/// The segments of a path.
type Path = Vec<String>;

/// Whether this is a module of tests, which is no part of the product.
pub fn is_tests(module: &ItemMod) -> bool {
    let conditions = module.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    let mut conditions = conditions.map(|it| it.meta.require_list().unwrap().tokens.to_string());
    ["tests", "fuzz", "compile_fail"].iter().any(|name| module.ident == name)
        && conditions.any(|it| it == "test" || it == "doctest" || it.starts_with("all (test ,"))
}

/// A re-export is no import: it is followed to the file that defines the item.
pub fn imports(sources: &Sources) -> Imports {
    let mut tree = Tree::default();
    tree.load(sources, Vec::new(), "lib.rs", &parse(sources, "lib.rs").items);
    let mut imports = Imports::new();
    for (scope, module) in &tree.modules {
        for path in &module.mentions {
            if let Some(Found::Item { file, name }) = tree.resolve(scope, path)
                && file != module.file
            {
                imports.entry(module.file.clone()).or_default().entry(file).or_insert(name);
            }
        }
    }
    imports
}

pub fn parse(sources: &Sources, file: &str) -> syn::File {
    syn::parse_file(&sources[file]).unwrap_or_else(|error| panic!("{file}: {error}"))
}

#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    /// What `use` brings into scope, by the name that it has here.
    aliases: BTreeMap<String, Path>,
    globs: Vec<Path>,
    calls_macros: bool,
    /// Every path in its code and its private `use`s.
    mentions: Vec<Path>,
}

enum Found {
    Module(Path),
    Item { file: String, name: String },
}

#[derive(Default)]
struct Tree {
    modules: BTreeMap<Path, Module>,
}

impl Tree {
    fn load(&mut self, sources: &Sources, scope: Path, file: &str, items: &[Item]) {
        let mut module = Module { file: file.to_owned(), ..Module::default() };
        for item in items {
            match item {
                Item::Mod(child) if is_tests(child) => {}
                Item::Mod(child) => {
                    let scope = [&scope[..], &[child.ident.to_string()]].concat();
                    if let Some((_, items)) = &child.content {
                        self.load(sources, scope, file, items);
                        continue;
                    }
                    let files = [".rs", "/mod.rs"].map(|ending| scope.join("/") + ending);
                    let file = files.iter().find(|file| sources.contains_key(*file));
                    let file = file.unwrap_or_else(|| panic!("there is none of {files:?}"));
                    self.load(sources, scope, file, &parse(sources, file).items);
                }
                _ => {
                    module.calls_macros |= matches!(item, Item::Macro(_));
                    module.defined.extend(name_of(item));
                    module.visit_item(item);
                }
            }
        }
        self.modules.insert(scope, module);
    }

    /// `None` for a local name, or one of another crate.
    fn resolve(&self, scope: &[String], path: &[String]) -> Option<Found> {
        let mut found = Found::Module(scope.to_vec());
        for (index, name) in path.iter().enumerate() {
            let Found::Module(scope) = &found else { break };
            found = match self.look_up(scope, name, index + 1 == path.len()) {
                Some(found) => found,
                None if index == 0 || !self.modules[scope].may_generate(name) => return None,
                // A macro has defined it there.
                None => Found::Item { file: self.modules[scope].file.clone(), name: name.clone() },
            };
        }
        Some(found)
    }

    /// A module may share its name with a function or a macro, which only a path's end can mean.
    fn look_up(&self, scope: &[String], name: &str, is_last: bool) -> Option<Found> {
        let module = &self.modules[scope];
        let child = [scope, &[name.to_owned()]].concat();
        let is_item = module.defined.contains(name) || module.aliases.contains_key(name);
        match name {
            "crate" => Some(Found::Module(Vec::new())),
            "super" => Some(Found::Module(scope.split_last()?.1.to_vec())),
            "self" => Some(Found::Module(scope.to_vec())),
            _ if self.modules.contains_key(&child) && !(is_last && is_item) => {
                Some(Found::Module(child))
            }
            _ if module.defined.contains(name) => {
                Some(Found::Item { file: module.file.clone(), name: name.to_owned() })
            }
            _ => match module.aliases.get(name) {
                Some(path) if path[0] == name && !self.modules.contains_key(&child) => None,
                Some(path) => self.resolve(scope, path),
                None => {
                    let globs = module.globs.iter().filter(|glob| glob[0] != name);
                    globs.into_iter().find_map(|glob| match self.resolve(scope, glob)? {
                        Found::Module(scope) => self.look_up(&scope, name, is_last),
                        Found::Item { .. } => None,
                    })
                }
            },
        }
    }
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

impl Module {
    fn may_generate(&self, name: &str) -> bool {
        self.calls_macros && !self.aliases.contains_key(name)
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree, is_import: bool) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let (alias, path) = match tree {
            UseTree::Path(it) => return self.add_use(&with(&it.ident), &it.tree, is_import),
            UseTree::Group(it) => {
                return it.items.iter().for_each(|tree| self.add_use(prefix, tree, is_import));
            }
            UseTree::Glob(_) => return self.globs.push(prefix.to_vec()),
            UseTree::Name(it) if it.ident == "self" => {
                (prefix[prefix.len() - 1].clone(), prefix.to_vec())
            }
            UseTree::Name(it) => (it.ident.to_string(), with(&it.ident)),
            UseTree::Rename(it) => (it.rename.to_string(), with(&it.ident)),
        };
        self.mentions.extend(is_import.then(|| path.clone()));
        self.aliases.insert(alias, path);
    }

    /// A macro's arguments have no syntax tree, so any names joined by `::` count as a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut punctuation = String::new();
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if punctuation == "::" => {
                    self.mentions.last_mut().expect("the macro's own").push(name.to_string());
                }
                TokenTree::Ident(name) if punctuation != "." => {
                    self.mentions.push(vec![name.to_string()]);
                }
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                _ => {}
            }
            punctuation.clear();
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(&[], &item.tree, matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }
}
