//! In CEL `"2" == 2` is simply false, but many servers take the one for the other. So here it cannot be evaluated.

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{ExecutionError, IdedExpr, Value};

/// Functions that give back a value of their kind, and fail on any other. No condition can spell these names.
pub(super) const KINDS: [&str; 3] = ["a number", "a text", "true or false"];

/// Puts a test of its kind around whatever is compared with a literal, or with a list of them.
pub(super) fn make_strict(expression: &mut IdedExpr) {
    let parts: Vec<&mut IdedExpr> = match &mut expression.expr {
        Expr::Call(call) => {
            if let (operators::EQUALS | operators::NOT_EQUALS | operators::IN, [left, right]) =
                (call.func_name.as_str(), call.args.as_mut_slice())
            {
                let is_membership = call.func_name == operators::IN;
                let wanted = if is_membership { kind_of_items(right) } else { kind_of(right) };
                match (wanted, kind_of(left)) {
                    (Some(kind), None) => require(left, kind),
                    (None, Some(kind)) if !is_membership => require(right, kind),
                    _ => {}
                }
            }
            call.target.as_deref_mut().into_iter().chain(&mut call.args).collect()
        }
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Comprehension(steps) => vec![&mut steps.iter_range, &mut steps.loop_step],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => map
            .entries
            .iter_mut()
            .filter_map(|entry| {
                if let EntryExpr::MapEntry(own) = &mut entry.expr { Some(&mut own.value) } else { None }
            })
            .collect(),
        _ => Vec::new(),
    };
    parts.into_iter().for_each(make_strict);
}

fn kind_of(expression: &IdedExpr) -> Option<&'static str> {
    match expression.expr {
        Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)) => {
            Some(KINDS[0])
        }
        Expr::Literal(LiteralValue::String(_)) => Some(KINDS[1]),
        Expr::Literal(LiteralValue::Boolean(_)) => Some(KINDS[2]),
        _ => None,
    }
}

fn kind_of_items(expression: &IdedExpr) -> Option<&'static str> {
    let Expr::List(list) = &expression.expr else { return None };
    kind_of(list.elements.first()?)
        .filter(|kind| list.elements.iter().all(|item| kind_of(item) == Some(kind)))
}

fn require(expression: &mut IdedExpr, kind: &str) {
    let inner = std::mem::take(expression);
    expression.expr = Expr::Call(CallExpr { func_name: kind.to_owned(), target: None, args: vec![inner] });
}

pub(super) fn of_kind(kind: &str, value: Value) -> Result<Value, ExecutionError> {
    let own = match value {
        Value::Int(_) | Value::UInt(_) | Value::Float(_) => KINDS[0],
        Value::String(_) => KINDS[1],
        Value::Bool(_) => KINDS[2],
        Value::Null => kind,
        _ => "",
    };
    if own == kind { Ok(value) } else { Err(ExecutionError::function_error(kind, "")) }
}
