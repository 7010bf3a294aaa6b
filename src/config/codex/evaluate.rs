//! Runs the part of Starlark that rule files use, within a fixed budget. Anything else is refused by name.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use starlark_syntax::codemap::Spanned;
use starlark_syntax::lexer::TokenInt;
use starlark_syntax::syntax::ast::{
    ArgumentP, AssignOp, AssignTargetP, AstArgument, AstAssignTarget, AstExpr, AstLiteral, AstNoPayload,
    AstStmt, BinOp, ClauseP, DefP, ExprP, ForClauseP, ParameterP, StmtP,
};

use super::value::Value;
use crate::config::document::Span;

/// Steps, and the sizes of all values, for one file.
const BUDGET: usize = 4_000_000;
const DEEPEST: usize = 100;

/// Why a file cannot be run.
#[derive(Debug)]
pub(super) struct Stop {
    pub(super) message: String,
    pub(super) help: Option<String>,
    pub(super) span: Span,
}

impl Stop {
    pub(super) fn new(message: impl Into<String>, span: &Span) -> Self {
        Self { message: message.into(), help: None, span: span.clone() }
    }

    pub(super) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

/// A value given to a function, by position or by name.
pub(super) struct Argument {
    pub(super) name: Option<String>,
    pub(super) value: Value,
    pub(super) span: Span,
}

/// Takes a call of a function that the file does not define itself.
pub(super) type Host<'h> = dyn FnMut(&str, Vec<Argument>, &Span) -> Result<(), Stop> + 'h;

enum Flow {
    Next,
    Break,
    Continue,
    Return(Value),
}

type Variables<'a> = FxHashMap<&'a str, Value>;

struct Machine<'a, 'h> {
    host: &'a mut Host<'h>,
    globals: Variables<'a>,
    /// Those of the running function, then of each comprehension inside it.
    locals: Vec<Variables<'a>>,
    functions: FxHashMap<&'a str, &'a DefP<AstNoPayload>>,
    budget: usize,
    depth: usize,
}

pub(super) fn span_of(span: starlark_syntax::codemap::Span) -> Span {
    span.begin().get() as usize..span.end().get() as usize
}

fn unsupported<T>(node: &Spanned<T>) -> Stop {
    Stop::new(
        "this cannot be evaluated: its types do not fit, or it is more Starlark than Countersign reads",
        &span_of(node.span),
    )
    .help("use strings, lists, dictionaries, variables, `+`, `for`, `if` and `def`")
}

pub(super) fn run<'a>(module: &'a AstStmt, host: &'a mut Host) -> Result<(), Stop> {
    let globals = [("True", Value::Bool(true)), ("False", Value::Bool(false)), ("None", Value::None)]
        .into_iter()
        .collect();
    let mut machine = Machine {
        host,
        globals,
        locals: Vec::new(),
        functions: FxHashMap::default(),
        budget: BUDGET,
        depth: 0,
    };
    machine.statement(module).map(drop)
}

impl<'a> Machine<'a, '_> {
    /// Runs `step` one level deeper, at the cost of one unit.
    fn bounded<N, T>(
        &mut self,
        node: &Spanned<N>,
        step: impl FnOnce(&mut Self) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        self.charge(&Value::None, node)?;
        if self.depth >= DEEPEST {
            return Err(Stop::new("the file nests more than 100 levels deep", &span_of(node.span))
                .help("write the rules out"));
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    fn charge<N>(&mut self, value: &Value, node: &Spanned<N>) -> Result<(), Stop> {
        let stop = || {
            Stop::new("the file takes too long to evaluate, or builds too large a value", &span_of(node.span))
        };
        value.charge(&mut self.budget, 0).ok_or_else(|| stop().help("write the rules out"))
    }

    fn statement(&mut self, statement: &'a AstStmt) -> Result<Flow, Stop> {
        self.bounded(statement, |machine| machine.execute(statement))
    }

    fn execute(&mut self, statement: &'a AstStmt) -> Result<Flow, Stop> {
        match &statement.node {
            StmtP::Pass => {}
            StmtP::Break => return Ok(Flow::Break),
            StmtP::Continue => return Ok(Flow::Continue),
            StmtP::Return(value) => {
                return Ok(Flow::Return(value.as_ref().map_or(Ok(Value::None), |value| self.value(value))?));
            }
            StmtP::Expression(expression) => drop(self.value(expression)?),
            StmtP::Assign(assignment) => {
                let value = self.value(&assignment.rhs)?;
                self.assign(&assignment.lhs, value)?;
            }
            StmtP::AssignModify(target, AssignOp::Add, more) => {
                let AssignTargetP::Identifier(name) = &target.node else { return Err(unsupported(target)) };
                let more = self.value(more)?;
                self.grow(&name.ident, &more, statement)?;
            }
            StmtP::Statements(statements) => {
                for statement in statements {
                    match self.statement(statement)? {
                        Flow::Next => {}
                        flow => return Ok(flow),
                    }
                }
            }
            StmtP::If(condition, body) if self.value(condition)?.is_true() => return self.statement(body),
            StmtP::If(..) => {}
            StmtP::IfElse(condition, bodies) => {
                let body = if self.value(condition)?.is_true() { &bodies.0 } else { &bodies.1 };
                return self.statement(body);
            }
            StmtP::For(each) => {
                for member in self.members(&each.over)? {
                    self.assign(&each.var, member)?;
                    match self.statement(&each.body)? {
                        Flow::Next | Flow::Continue => {}
                        Flow::Break => break,
                        flow @ Flow::Return(_) => return Ok(flow),
                    }
                }
            }
            StmtP::Def(function) if self.locals.is_empty() => {
                _ = self.functions.insert(&function.name.ident, function)
            }
            _ => return Err(unsupported(statement)),
        }
        Ok(Flow::Next)
    }

    fn assign(&mut self, target: &'a AstAssignTarget, value: Value) -> Result<(), Stop> {
        match (&target.node, value.items()) {
            (AssignTargetP::Identifier(name), _) => {
                self.locals.last_mut().unwrap_or(&mut self.globals).insert(&name.ident, value);
                Ok(())
            }
            (AssignTargetP::Tuple(targets), Some(items)) if targets.len() == items.len() => {
                targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item.clone()))
            }
            _ => Err(unsupported(target)),
        }
    }

    fn variable(&mut self, name: &str) -> Option<&mut Value> {
        self.locals.iter_mut().rev().chain([&mut self.globals]).find_map(|variables| variables.get_mut(name))
    }

    /// `name += more`. A change would not show under a list's second name, so such a list is refused.
    fn grow<N>(&mut self, name: &str, more: &Value, node: &Spanned<N>) -> Result<(), Stop> {
        let grown = match (self.variable(name).ok_or_else(|| unsupported(node))?, more.items()) {
            (Value::List(items), Some(more)) => {
                let shared = || Stop::new("this list is in use under another name", &span_of(node.span));
                Rc::get_mut(items)
                    .ok_or_else(|| shared().help("build a new list with `+`"))?
                    .extend_from_slice(more);
                return Ok(());
            }
            (value, _) => {
                *value = value.plus(more).ok_or_else(|| unsupported(node))?;
                value.clone()
            }
        };
        self.charge(&grown, node)
    }

    fn members(&mut self, expression: &'a AstExpr) -> Result<Vec<Value>, Stop> {
        self.value(expression)?.members().ok_or_else(|| unsupported(expression))
    }

    fn value(&mut self, expression: &'a AstExpr) -> Result<Value, Stop> {
        let value = self
            .bounded(expression, |machine| machine.evaluate(expression))?
            .ok_or_else(|| unsupported(expression))?;
        self.charge(&value, expression)?;
        Ok(value)
    }

    fn values(&mut self, expressions: impl IntoIterator<Item = &'a AstExpr>) -> Result<Vec<Value>, Stop> {
        expressions.into_iter().map(|expression| self.value(expression)).collect()
    }

    fn evaluate(&mut self, expression: &'a AstExpr) -> Result<Option<Value>, Stop> {
        Ok(match &expression.node {
            ExprP::Literal(AstLiteral::String(text)) => Some(Value::Text(text.as_str().into())),
            ExprP::Literal(AstLiteral::Int(Spanned { node: TokenInt::I32(number), .. })) => {
                Some(Value::Int((*number).into()))
            }
            ExprP::Identifier(name) => {
                let undefined = || Stop::new(format!("`{}` is not defined", name.ident), &span_of(name.span));
                Some(
                    self.variable(&name.ident)
                        .ok_or_else(|| undefined().help("put text in quotes, and write True or False"))?
                        .clone(),
                )
            }
            ExprP::List(items) | ExprP::Tuple(items) => Some(Value::list(self.values(items)?)),
            ExprP::Dict(pairs) => {
                let pairs = pairs.iter().map(|(key, value)| self.values([key, value]).map(Value::list));
                Some(Value::Dict(Rc::new(pairs.collect::<Result<_, _>>()?)))
            }
            ExprP::Not(value) => Some(Value::Bool(!self.value(value)?.is_true())),
            ExprP::Minus(value) => {
                if let Value::Int(number) = self.value(value)? {
                    number.checked_neg().map(Value::Int)
                } else {
                    None
                }
            }
            ExprP::If(parts) => {
                let chosen = if self.value(&parts.0)?.is_true() { &parts.1 } else { &parts.2 };
                Some(self.value(chosen)?)
            }
            ExprP::Index(parts) => self.value(&parts.0)?.at(&self.value(&parts.1)?),
            ExprP::Op(left, operator, right) => self.operation(left, *operator, right)?,
            ExprP::FString(text) => Value::fill(&text.format, "{}", &self.values(&text.expressions)?),
            ExprP::ListComprehension(item, first, clauses) => {
                let mut items = Vec::new();
                self.locals.push(Variables::default());
                self.repeat(first, clauses, item, &mut items)?;
                self.locals.pop();
                Some(Value::list(items))
            }
            ExprP::Call(function, arguments) => {
                self.call(function, &arguments.args, &span_of(expression.span))?
            }
            _ => None,
        })
    }

    fn operation(
        &mut self,
        left: &'a AstExpr,
        operator: BinOp,
        right: &'a AstExpr,
    ) -> Result<Option<Value>, Stop> {
        let left = self.value(left)?;
        if matches!(operator, BinOp::And | BinOp::Or) && left.is_true() == (operator == BinOp::Or) {
            return Ok(Some(left));
        }
        let right = self.value(right)?;
        Ok(match operator {
            BinOp::And | BinOp::Or => Some(right),
            BinOp::Add => left.plus(&right),
            BinOp::Equal | BinOp::NotEqual => {
                Some(Value::Bool((left == right) == (operator == BinOp::Equal)))
            }
            BinOp::In | BinOp::NotIn => {
                right.contains(&left).map(|found| Value::Bool(found == (operator == BinOp::In)))
            }
            BinOp::Percent => left.text().and_then(|text| {
                Value::fill(text, "%s", right.items().unwrap_or(std::slice::from_ref(&right)))
            }),
            _ => None,
        })
    }

    fn repeat(
        &mut self,
        each: &'a ForClauseP<AstNoPayload>,
        clauses: &'a [ClauseP<AstNoPayload>],
        item: &'a AstExpr,
        items: &mut Vec<Value>,
    ) -> Result<(), Stop> {
        for member in self.members(&each.over)? {
            self.assign(&each.var, member)?;
            self.bounded(item, |machine| machine.comprehend(clauses, item, items))?;
        }
        Ok(())
    }

    fn comprehend(
        &mut self,
        clauses: &'a [ClauseP<AstNoPayload>],
        item: &'a AstExpr,
        items: &mut Vec<Value>,
    ) -> Result<(), Stop> {
        for (position, clause) in clauses.iter().enumerate() {
            match clause {
                ClauseP::For(each) => {
                    return self.repeat(each, clauses.get(position + 1..).unwrap_or_default(), item, items);
                }
                ClauseP::If(condition) if !self.value(condition)?.is_true() => return Ok(()),
                ClauseP::If(_) => {}
            }
        }
        items.push(self.value(item)?);
        Ok(())
    }

    fn arguments(&mut self, written: &'a [AstArgument]) -> Result<Vec<Argument>, Stop> {
        let mut arguments = Vec::new();
        for argument in written {
            let (value, span) = (self.value(argument.expr())?, span_of(argument.expr().span));
            let mut add = |name: Option<&str>, value| {
                arguments.push(Argument { name: name.map(str::to_owned), value, span: span.clone() })
            };
            match (&argument.node, value) {
                (ArgumentP::Positional(_), value) => add(None, value),
                (ArgumentP::Named(name, _), value) => add(Some(name), value),
                (ArgumentP::Args(_), Value::List(items)) => {
                    items.iter().for_each(|item| add(None, item.clone()))
                }
                (ArgumentP::KwArgs(_), Value::Dict(pairs)) => {
                    for pair in pairs.iter() {
                        let Some([Value::Text(name), value]) = pair.items() else {
                            return Err(unsupported(argument));
                        };
                        add(Some(name), value.clone());
                    }
                }
                _ => return Err(unsupported(argument)),
            }
        }
        Ok(arguments)
    }

    fn call(
        &mut self,
        function: &'a AstExpr,
        written: &'a [AstArgument],
        span: &Span,
    ) -> Result<Option<Value>, Stop> {
        let arguments = self.arguments(written)?;
        let plain = || {
            arguments
                .iter()
                .map(|own| own.name.is_none().then(|| own.value.clone()))
                .collect::<Option<Vec<_>>>()
        };
        match &function.node {
            ExprP::Identifier(name) => {
                match (name.ident.as_str(), self.functions.get(name.ident.as_str()).copied()) {
                    (_, Some(defined)) => self.call_defined(defined, arguments, span),
                    ("len" | "list" | "tuple", None) => Ok(plain().and_then(|plain| {
                        let members = plain.first().filter(|_| plain.len() == 1)?.members()?;
                        if name.ident == "len" {
                            members.len().try_into().ok().map(Value::Int)
                        } else {
                            Some(Value::list(members))
                        }
                    })),
                    (name, None) => (self.host)(name, arguments, span).map(|()| Some(Value::None)),
                }
            }
            ExprP::Dot(receiver, method) => {
                let Some(plain) = plain() else { return Ok(None) };
                match (&receiver.node, method.as_str(), plain.as_slice()) {
                    (ExprP::Identifier(name), "append", [_]) => {
                        self.grow(&name.ident, &Value::list(plain), function)?
                    }
                    (ExprP::Identifier(name), "extend", [more]) => self.grow(&name.ident, more, function)?,
                    _ => return Ok(self.value(receiver)?.method(method, &plain)),
                }
                Ok(Some(Value::None))
            }
            _ => Ok(None),
        }
    }

    fn call_defined(
        &mut self,
        function: &'a DefP<AstNoPayload>,
        arguments: Vec<Argument>,
        span: &Span,
    ) -> Result<Option<Value>, Stop> {
        let mismatch =
            || Stop::new(format!("these are not the arguments that `{}` takes", function.name.ident), span);
        let (mut named, positional): (Vec<_>, Vec<_>) =
            arguments.into_iter().partition(|argument| argument.name.is_some());
        let mut positional = positional.into_iter().map(|argument| argument.value);
        let mut variables = Variables::default();
        for parameter in &function.params {
            let (name, value) = match &parameter.node {
                ParameterP::Normal(name, _, default) => {
                    let by_name =
                        named.iter().position(|argument| argument.name.as_ref() == Some(&name.ident));
                    match (positional.next().or_else(|| Some(named.remove(by_name?).value)), default) {
                        (Some(value), _) => (name, value),
                        (None, Some(default)) => (name, self.value(default)?),
                        (None, None) => return Err(mismatch()),
                    }
                }
                ParameterP::Args(name, _) => (name, Value::list(positional.by_ref())),
                ParameterP::NoArgs | ParameterP::Slash => continue,
                ParameterP::KwArgs(..) => return Err(unsupported(parameter)),
            };
            variables.insert(name.ident.as_str(), value);
        }
        if positional.next().is_some() || !named.is_empty() {
            return Err(mismatch());
        }
        let outer = std::mem::replace(&mut self.locals, vec![variables]);
        let flow = self.statement(&function.body)?;
        self.locals = outer;
        Ok(Some(if let Flow::Return(value) = flow { value } else { Value::None }))
    }
}
