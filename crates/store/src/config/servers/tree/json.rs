//! JSON with comments and trailing commas.

use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::{Content, Member, Node, SyntaxError};
use crate::config::document::Span;

pub(super) fn parse(content: &str) -> Result<Node, SyntaxError> {
    // Without its comma, two arguments could be one that was split by mistake.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = parse_to_ast(content, &CollectOptions::default(), &options)
        .map_err(|error| SyntaxError { message: error.kind().to_string(), span: span(&error.range()) })?;
    Ok(parsed.value.map_or(Node::new(0..0, Content::Null), node))
}

fn span(part: &impl Ranged) -> Span {
    part.start()..part.end()
}

fn node(value: Value) -> Node {
    let member = |ObjectProp { name, value, .. }: ObjectProp| Member {
        key: span(&name),
        name: name.into_string(),
        value: node(value),
    };
    let span = span(&value);
    let content = match value {
        Value::NullKeyword(_) => Content::Null,
        Value::BooleanLit(flag) => Content::Flag(flag.value),
        Value::NumberLit(number) => Content::Number(number.value.to_owned()),
        Value::StringLit(text) => Content::Text(text.value.into_owned()),
        Value::Array(list) => Content::List(list.elements.into_iter().map(node).collect()),
        Value::Object(table) => Content::Table(table.properties.into_iter().map(member).collect()),
    };
    Node::new(span, content)
}
