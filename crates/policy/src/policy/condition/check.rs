//! Finds, when a policy loads, the names in a condition that could never have a value.

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{Env, IdedExpr};

use super::{Uses, sql, values};
use crate::policy::{Malformed, closest};

const VARIABLES: [&str; 4] = ["args", "tool", "server", "user"];
const TYPES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const USER: [&str; 2] = ["name", "groups"];

pub(super) fn uses_of(expression: &IdedExpr, env: &Env) -> Result<Uses, Malformed> {
    let mut checker = Checker { env, locals: Vec::new(), uses: Uses::default() };
    checker.visit(expression).map(|()| checker.uses)
}

struct Checker<'a> {
    env: &'a Env,
    /// The variables of the `all`, `exists` and their like around the expression.
    locals: Vec<&'a str>,
    uses: Uses,
}

fn unknown(what: &str, name: &str, known: &[&str]) -> Malformed {
    let meant = closest(name, known.iter().copied()).map(|meant| format!("did you mean `{meant}`?"));
    Malformed::new(format!("`when` has no {what} `{name}`"))
        .help(meant.unwrap_or_else(|| format!("use one of {}", known.join(", "))))
}

fn text_of(expression: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &expression.expr { Some(text.inner()) } else { None }
}

impl<'a> Checker<'a> {
    /// The variable, or the function of ours, that gives `expression` its value.
    fn source_of(&self, expression: &'a IdedExpr) -> Option<&'a str> {
        match &expression.expr {
            Expr::Ident(name) if !self.locals.contains(&name.as_str()) => Some(name),
            Expr::Call(call) if call.target.is_none() => Some(&call.func_name),
            _ => None,
        }
    }

    fn visit(&mut self, expression: &'a IdedExpr) -> Result<(), Malformed> {
        match &expression.expr {
            Expr::Ident(name) if self.locals.contains(&name.as_str()) || TYPES.contains(&name.as_str()) => {}
            Expr::Ident(name) if VARIABLES.contains(&name.as_str()) => {
                self.uses.all_arguments |= name == "args"
            }
            Expr::Ident(name) => {
                return Err(unknown("variable", name, &VARIABLES)
                    .help(format!("an argument is `args.{name}`, and a text is in 'quotes'")));
            }
            Expr::Select(select) => {
                let members: &[&str] = match self.source_of(&select.operand) {
                    Some("args") => {
                        self.uses.arguments.insert(select.field.clone());
                        return Ok(());
                    }
                    Some("user") => &USER,
                    Some("url") => &values::URL_MEMBERS,
                    Some("sql") => &sql::MEMBERS,
                    _ => {
                        self.uses.names.insert(select.field.clone());
                        &[select.field.as_str()]
                    }
                };
                if !members.contains(&select.field.as_str()) {
                    return Err(unknown("member", &select.field, members));
                }
                self.visit(&select.operand)?;
            }
            Expr::Call(call) => self.visit_call(call)?,
            Expr::Comprehension(steps) => {
                self.visit(&steps.iter_range)?;
                let outer = self.locals.len();
                self.locals.extend(
                    [&steps.iter_var, &steps.accu_var]
                        .into_iter()
                        .chain(&steps.iter_var2)
                        .map(String::as_str),
                );
                [&steps.accu_init, &steps.loop_cond, &steps.loop_step, &steps.result]
                    .into_iter()
                    .try_for_each(|step| self.visit(step))?;
                self.locals.truncate(outer);
            }
            Expr::List(list) => list.elements.iter().try_for_each(|item| self.visit(item))?,
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.visit(&entry.key).and_then(|()| self.visit(&entry.value))?;
                    }
                }
            }
            Expr::Struct(own) => return Err(unknown("type", &own.type_name, &TYPES)),
            Expr::Literal(_) | Expr::Unspecified => {}
        }
        Ok(())
    }

    /// Refuses a text that what it is compared with can never be, and notes one that may be a member's name.
    fn check_literals(&mut self, call: &'a CallExpr) -> Result<(), Malformed> {
        let parts = || call.target.as_deref().into_iter().chain(&call.args);
        let ours = parts().find_map(|part| match &part.expr {
            Expr::Select(select) => self
                .source_of(&select.operand)
                .filter(|source| *source != "args")
                .map(|source| (source, select.field.as_str())),
            _ => None,
        });
        for text in parts().filter_map(text_of) {
            let fault = match (call.func_name.as_str(), ours) {
                ("matches", _) => regex::Regex::new(text).is_err().then_some("is no regular expression"),
                (operators::EQUALS | operators::NOT_EQUALS, Some((_, "kinds" | "tables" | "groups"))) => {
                    Some("is compared with a list: use `in`")
                }
                (_, Some(("url", "port"))) => Some("is compared with a port, which is a number"),
                (_, Some(("url", "host" | "scheme") | ("sql", "tables"))) if text != text.to_lowercase() => {
                    Some("can never match: write it in lower case")
                }
                (_, Some(("sql", "tables"))) => {
                    text.contains('.').then_some("can never match: write the table without its schema")
                }
                (operators::IN | operators::INDEX, None) => {
                    self.uses.names.insert(text.to_owned());
                    None
                }
                _ => None,
            };
            fault.map_or(Ok(()), |fault| Err(Malformed::new(format!("in `when`, '{text}' {fault}"))))?;
        }
        Ok(())
    }

    fn visit_call(&mut self, call: &'a CallExpr) -> Result<(), Malformed> {
        let name = call.func_name.as_str();
        self.check_literals(call)?;
        match (name, call.args.as_slice()) {
            (operators::INDEX, [object, key])
                if self.source_of(object) == Some("args")
                    && let Some(key) = text_of(key) =>
            {
                self.uses.arguments.insert(key.to_owned());
                return Ok(());
            }
            (operators::IN, [item, IdedExpr { expr: Expr::Select(list), .. }])
                if let Some(item) = text_of(item) =>
            {
                match (self.source_of(&list.operand), list.field.as_str()) {
                    (Some("user"), "groups") => drop(self.uses.groups.insert(item.to_owned())),
                    (Some("sql"), "kinds") if !sql::is_kind(item) => {
                        return Err(unknown(
                            "kind of statement",
                            item,
                            &["select", "insert", "update", "delete", "create", "alter", "drop"],
                        ));
                    }
                    _ => {}
                }
            }
            ("url" | "sql", [_]) if call.target.is_none() => {}
            ("url" | "sql", _) => {
                return Err(Malformed::new(format!("`{name}` takes one text"))
                    .help(format!("write it like {name}(args.text)")));
            }
            _ if name.starts_with(char::is_alphabetic) && self.env.function(name).is_none() => {
                return Err(unknown(
                    "function",
                    name,
                    &[
                        "url",
                        "sql",
                        "size",
                        "contains",
                        "startsWith",
                        "endsWith",
                        "matches",
                        "int",
                        "double",
                        "string",
                    ],
                ));
            }
            _ => {}
        }
        call.target.as_deref().into_iter().chain(&call.args).try_for_each(|part| self.visit(part))
    }
}
