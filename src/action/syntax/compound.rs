//! Groups, conditionals, loops and function definitions.

use super::parser::{Parsed, Parser};
use super::{Node, Part, RawWord, name_length};

impl<'a> Parser<'a> {
    /// The compound command that starts here, if one does.
    pub fn compound(&mut self) -> Parsed<'a, Option<Node<'a>>> {
        let start = self.at;
        self.needs_bash |= self.sees("((") || self.sees("[[") || self.keyword() == "function";
        if self.sees("((") {
            return self.arithmetic_command().map(Some);
        }
        if self.eat("(") {
            return Ok(Some(Node::Subshell(Box::new(self.list_before(")", start)?))));
        }
        let keyword = self.keyword();
        if !super::is_reserved(keyword) {
            return Ok(None);
        }
        self.at += keyword.len();
        let node = match keyword {
            "{" => self.list_before("}", start),
            "if" => self.conditional(start),
            "while" | "until" => self.list().and_then(|condition| self.repeated(condition, start)),
            "for" | "select" => self.for_loop(start, keyword == "select"),
            "case" => self.case(start),
            "[[" => self.test(start),
            "function" => {
                self.skip_blanks();
                self.word().and_then(|name| self.function(name.source))
            }
            "coproc" => Err(self.fault_at(start, "coprocesses are not analysed")),
            _ => Err(self.fault_at(start, "it is not valid shell syntax")),
        };
        node.map(Some)
    }

    fn list_before(&mut self, closer: &str, start: usize) -> Parsed<'a, Node<'a>> {
        let list = self.list()?;
        self.close(closer, start)?;
        Ok(list)
    }

    /// `'((' expression '))'`
    fn arithmetic_command(&mut self) -> Parsed<'a, Node<'a>> {
        let start = self.at;
        self.eat("((");
        let kind = self.arithmetic(start, "))")?;
        let source = self.since(start);
        Ok(Node::Expanded(vec![RawWord {
            source,
            parts: vec![Part::Expansion { source, quoted: true, kind }],
        }]))
    }

    /// `'if' list 'then' list ('elif' list 'then' list)* ('else' list)? 'fi'`
    fn conditional(&mut self, start: usize) -> Parsed<'a, Node<'a>> {
        let mut branches = Vec::new();
        while branches.is_empty() || self.eat_keyword("elif") {
            self.count_tokens(1)?;
            branches.push((self.list_before("then", start)?, self.list()?));
        }
        let otherwise = if self.eat_keyword("else") { Some(Box::new(self.list()?)) } else { None };
        self.close("fi", start)?;
        Ok(Node::If(branches, otherwise))
    }

    /// `';'? 'do' list 'done'`
    fn loop_body(&mut self, start: usize) -> Parsed<'a, Box<Node<'a>>> {
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        self.close("do", start)?;
        self.list_before("done", start).map(Box::new)
    }

    fn repeated(&mut self, condition: Node<'a>, start: usize) -> Parsed<'a, Node<'a>> {
        Ok(Node::Loop(Box::new(condition), self.loop_body(start)?))
    }

    /// `'for' (name ('in' word*)? | '((' expression '))') body`
    fn for_loop(&mut self, start: usize, is_menu: bool) -> Parsed<'a, Node<'a>> {
        self.skip_blanks();
        if self.sees("((") {
            let condition = self.arithmetic_command()?;
            return self.repeated(condition, start);
        }
        let name = self.word()?.source;
        if name_length(name) != name.len() {
            return Err(self.fault_at(start, "the loop's variable has no valid name"));
        }
        self.skip_lines()?;
        let values = if self.eat_keyword("in") { Some(self.words()?) } else { None };
        let body = self.loop_body(start)?;
        Ok(match values {
            Some(choices) if is_menu => {
                Node::Sequence(vec![Node::Expanded(choices), Node::For { name, values: None, body }])
            }
            values => Node::For { name, values, body },
        })
    }

    /// The words up to the next operator or line break.
    pub fn words(&mut self) -> Parsed<'a, Vec<RawWord<'a>>> {
        let mut words = Vec::new();
        self.skip_blanks();
        while self.sees_word() {
            words.push(self.word()?);
            self.skip_blanks();
        }
        Ok(words)
    }

    /// `'case' word 'in' ('('? word ('|' word)* ')' list (';;' | ';&' | ';;&'))* 'esac'`
    fn case(&mut self, start: usize) -> Parsed<'a, Node<'a>> {
        self.skip_blanks();
        let mut words = vec![self.word()?];
        let mut bodies = Vec::new();
        self.skip_lines()?;
        self.close("in", start)?;
        loop {
            self.skip_lines()?;
            if self.keyword() == "esac" || self.peek().is_none() {
                break;
            }
            self.eat("(");
            loop {
                self.skip_blanks();
                words.push(self.word()?);
                self.skip_blanks();
                if !self.eat("|") {
                    break;
                }
            }
            self.close(")", start)?;
            bodies.push(self.list()?);
            if !(self.eat(";;&") || self.eat(";;") || self.eat(";&")) {
                break;
            }
        }
        self.close("esac", start)?;
        Ok(Node::Case(words, bodies))
    }

    /// `'[[' (word | operator)* ']]'`
    fn test(&mut self, start: usize) -> Parsed<'a, Node<'a>> {
        let mut words = Vec::new();
        let mut open = 0_usize;
        loop {
            self.take_until(|byte| byte != b' ' && byte != b'\t');
            match self.peek() {
                _ if open == 0 && self.eat_keyword("]]") => return Ok(Node::Test(words)),
                _ if self.eat("\\\n") => {}
                None => return Err(self.fault_at(start, "it is never closed")),
                // Whether these start a comment or a document depends on whether they are in a pattern.
                Some(b'#') => return Err(self.fault("a `#` in a test may or may not start a comment")),
                Some(b'\n') if !self.pending.is_empty() => {
                    return Err(self.fault_at(start, "a here-document starts inside it"));
                }
                _ if self.sees_word() => words.push(self.word()?),
                Some(operator) => {
                    open =
                        (open + usize::from(operator == b'(')).saturating_sub(usize::from(operator == b')'));
                    self.at += 1;
                }
            }
        }
    }

    /// `('(' ')')? compound redirect*`, after a function's name.
    pub fn function(&mut self, name: &'a str) -> Parsed<'a, Node<'a>> {
        self.skip_blanks();
        if self.eat("(") {
            self.skip_blanks();
            self.close(")", self.at)?;
        }
        self.skip_lines()?;
        let start = self.at;
        let body = self.nested(Self::command)?;
        if matches!(body, Node::Simple(_))
            || name.contains(['\'', '"', '\\', '$', '`'])
            || !self.pending.is_empty()
        {
            return Err(self.fault_at(start, "it is not a plain function definition"));
        }
        Ok(Node::Function { name, source: self.since(start), body: Box::new(body) })
    }
}
