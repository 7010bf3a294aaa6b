//! TOML, in which a table may be spread over headers and dotted keys.

use toml_edit::{Document, Item, TableLike, Value};

use super::{Content, Member, Node, SyntaxError};

pub(super) fn parse(content: &str) -> Result<Node, SyntaxError> {
    let document = Document::parse(content).map_err(|error| SyntaxError {
        message: error.message().trim().replace('\n', "; "),
        span: error.span().unwrap_or_default(),
    })?;
    Ok(item(content, document.as_item()))
}

fn item(text: &str, own: &Item) -> Node {
    let at = own.span().unwrap_or_default().start;
    match own {
        Item::None => Node::new(at..at, Content::Null),
        Item::Value(own) => value(text, own),
        Item::Table(table) => Node::block(text, at, members(text, table)),
        Item::ArrayOfTables(list) => {
            let tables = list.iter().map(|table| Node::block(text, at, members(text, table)));
            Node::block(text, at, Content::List(tables.collect()))
        }
    }
}

fn value(text: &str, own: &Value) -> Node {
    let span = own.span().unwrap_or_default();
    let content = match own {
        Value::String(string) => Content::Text(string.value().clone()),
        Value::Boolean(flag) => Content::Flag(*flag.value()),
        Value::Array(list) => Content::List(list.iter().map(|own| value(text, own)).collect()),
        Value::InlineTable(table) => members(text, table),
        _ => Content::Number(text.get(span.clone()).unwrap_or_default().to_owned()),
    };
    Node::new(span, content)
}

fn members(text: &str, table: &dyn TableLike) -> Content {
    let member = |(name, own): (&str, &Item)| {
        let key = table.key(name).and_then(toml_edit::Key::span).unwrap_or_default();
        Member { name: name.to_owned(), key, value: item(text, own) }
    };
    Content::Table(table.iter().map(member).collect())
}
