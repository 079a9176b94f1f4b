//! Compiles the text of a block of Snowflake Scripting.

use std::collections::HashMap;

use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::{Error, Result};

use super::program::{Action, Exception, Handler, Program, RowSource, Step};
use super::variables::take_into_clause;
use crate::statements::tables::parse_column_type;
use crate::syntax::parser::TokenParser;
use crate::syntax::split::opens_block;
use crate::syntax::tokens::is_word;

const MAX_NESTING: usize = 32;
const DEFAULT_EXCEPTION_CODE: i64 = -20_000;
/// The target of a jump that is not known yet.
const UNKNOWN: usize = usize::MAX;
/// The words that start a statement which only a block of Snowflake Scripting can have.
const SCRIPTING_WORDS: &[&str] =
    &["declare", "let", "if", "case", "for", "while", "loop", "repeat", "return", "raise", "exception", "null"];

/// Whether the tokens of a block hold more than statements to be run in order.
pub fn uses_scripting(block: &[&Token]) -> bool {
    (0..block.len()).any(|index| {
        let starts_statement =
            index == 0 || *block[index - 1] == Token::SemiColon || is_word(block[index - 1], "begin");
        let is_assignment = block.get(index + 1) == Some(&&Token::Assignment);
        starts_statement && (is_assignment || SCRIPTING_WORDS.iter().any(|word| is_word(block[index], word)))
    })
}

/// Compiles a block, or statements with semicolons between them.
pub fn compile(text: &str) -> Result<Program> {
    let mut compiler = Compiler {
        parser: TokenParser::new(text)?,
        program: Program::default(),
        line: 1,
        scopes: vec![HashMap::new()],
        loops: Vec::new(),
    };
    compiler.statements_until(&[])?;
    Ok(compiler.program)
}

#[derive(Clone)]
enum Declared {
    Variable,
    ResultSet,
    Cursor(RowSource),
    Exception(Exception),
}

/// The jumps of a loop's BREAK and CONTINUE, by their steps.
#[derive(Default)]
struct LoopExits {
    breaks: Vec<usize>,
    continues: Vec<usize>,
}

struct Compiler<'a> {
    parser: TokenParser<'a>,
    program: Program,
    /// The line of the statement that is being compiled.
    line: u64,
    /// What each enclosing block, branch and loop has declared, outermost first.
    scopes: Vec<HashMap<String, Declared>>,
    loops: Vec<LoopExits>,
}

impl Compiler<'_> {
    fn next_step(&self) -> usize {
        self.program.steps.len()
    }

    fn emit(&mut self, action: Action) -> usize {
        self.program.steps.push(Step { line: self.line, action });
        self.next_step() - 1
    }

    fn aim(&mut self, jumps: &[usize], destination: usize) {
        for jump in jumps {
            if let Action::Jump(target) | Action::JumpUnless { target, .. } | Action::NextRow { at_end: target, .. } =
                &mut self.program.steps[*jump].action
            {
                *target = destination;
            }
        }
    }

    fn error<T>(&self, problem: String) -> Result<T> {
        Err(Error::invalid(format!("{problem} at Line: {}", self.line)))
    }

    fn name(&mut self) -> Result<String> {
        Ok(self.parser.word()?.to_lowercase())
    }

    fn declared(&self, name: &str) -> Option<Declared> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name)).cloned()
    }

    /// A run has one value for each name, so no name may hide another.
    fn declare(&mut self, name: &str, declared: Declared) -> Result<()> {
        if self.scopes.iter().rev().skip(1).any(|outer| outer.contains_key(name)) {
            return self.error(format!("{name} is declared in an outer block too; rename one of them"));
        }
        if let Some(innermost) = self.scopes.last_mut() {
            innermost.insert(name.to_owned(), declared);
        }
        Ok(())
    }

    fn in_new_scope(&mut self, compile: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.scopes.len() > MAX_NESTING {
            return self.error(format!("blocks, branches and loops may lie {MAX_NESTING} deep"));
        }
        self.scopes.push(HashMap::new());
        compile(self)?;
        self.scopes.pop();
        Ok(())
    }

    /// Compiles statements until one of some words comes next, or with none until the text ends.
    fn statements_until(&mut self, words: &[&str]) -> Result<()> {
        while !words.iter().any(|word| self.parser.is_at(word)) {
            if *self.parser.peek(0) == Token::EOF {
                return words.last().map_or(Ok(()), |word| self.parser.expected(&word.to_uppercase()));
            }
            if self.parser.consume_token(&Token::SemiColon) {
                continue;
            }
            self.line = self.parser.line();
            self.statement()?;
            if !self.parser.is_at_end_of_statement() {
                return self.parser.expected("the end of the statement");
            }
        }
        Ok(())
    }

    fn body_until(&mut self, words: &[&str]) -> Result<()> {
        self.in_new_scope(|compiler| compiler.statements_until(words))
    }

    /// The text of the expression that ends with its statement, or before one of some words.
    fn expression_until(&mut self, words: &[&str]) -> Result<String> {
        let skip = |parser: &mut TokenParser<'_>| {
            let mut depth = 0_usize;
            while !parser.is_at_end_of_statement() && (depth > 0 || !words.iter().any(|word| parser.is_at(word))) {
                match parser.next_token() {
                    token if token == Token::LParen || is_word(&token, "case") => depth += 1,
                    token if token == Token::RParen || is_word(&token, "end") => depth = depth.saturating_sub(1),
                    _ => {}
                }
            }
            Ok(())
        };
        Ok(self.parser.with_text(skip)?.text)
    }

    fn statement(&mut self) -> Result<()> {
        let parser = &mut self.parser;
        if *parser.peek(1) == Token::Assignment {
            self.assignment()
        } else if parser.is_at("declare") || opens_block(parser.peek(0), parser.peek(1)) {
            self.in_new_scope(Self::block)
        } else if parser.consume("let") {
            self.declaration()
        } else if parser.consume("if") {
            self.branches(None, "elseif", "if")
        } else if parser.consume("case") {
            let operand = if parser.is_at("when") { None } else { Some(self.expression_until(&["when"])?) };
            self.parser.expect("when")?;
            self.branches(operand, "when", "case")
        } else if parser.consume("for") {
            self.for_loop()
        } else if parser.consume("while") {
            let condition = self.expression_until(&["do", "loop"])?;
            let test = self.emit(Action::JumpUnless { condition, target: UNKNOWN });
            self.rest_of_loop(test, None, "while")
        } else if parser.is_at("loop") {
            let start = self.emit(Action::JumpUnless { condition: "true".to_owned(), target: UNKNOWN });
            self.rest_of_loop(start, None, "loop")
        } else if parser.consume("repeat") {
            self.repeat_loop()
        } else if parser.consume_any(&["break", "exit"]) {
            self.leave_iteration(|exits| &mut exits.breaks)
        } else if parser.consume_any(&["continue", "iterate"]) {
            self.leave_iteration(|exits| &mut exits.continues)
        } else if parser.consume("null") {
            Ok(())
        } else if parser.is_at("open") || parser.is_at("close") {
            // A cursor's query runs when a loop starts on it.
            parser.next_token();
            self.name().map(drop)
        } else {
            let action = self.simple_action()?;
            self.emit(action);
            Ok(())
        }
    }

    fn simple_action(&mut self) -> Result<Action> {
        Ok(if self.parser.consume("return table") {
            self.parser.expect_token(&Token::LParen)?;
            let result_set = self.name()?;
            self.parser.expect_token(&Token::RParen)?;
            Action::ReturnTable(result_set)
        } else if self.parser.consume("return") {
            let has_value = !self.parser.is_at_end_of_statement();
            Action::Return(if has_value { self.expression_until(&[])? } else { "null".to_owned() })
        } else if self.parser.consume("raise") {
            if self.parser.is_at_end_of_statement() {
                return Ok(Action::RaiseAgain);
            }
            let name = self.name()?;
            let Some(Declared::Exception(exception)) = self.declared(&name) else {
                return self.error(format!("{name} is not declared as an EXCEPTION"));
            };
            Action::Raise(exception)
        } else if self.parser.consume("execute immediate") {
            Action::RunDynamic(self.expression_until(&["using"])?)
        } else {
            let mut sql = self.parser.rest_of_statement()?;
            let into = take_into_clause(&mut sql)?;
            Action::Run { sql, into }
        })
    }

    fn block(&mut self) -> Result<()> {
        if self.parser.consume("declare") {
            while !self.parser.is_at("begin") {
                self.line = self.parser.line();
                self.declaration()?;
                self.parser.expect_token(&Token::SemiColon)?;
            }
        }
        self.parser.expect("begin")?;
        let start = self.next_step();
        self.statements_until(&["exception", "end"])?;
        let covered_steps = start..self.next_step();
        let mut jumps_to_end = Vec::new();
        if self.parser.consume("exception") {
            while self.parser.consume("when") {
                jumps_to_end.push(self.emit(Action::Jump(UNKNOWN)));
                let mut catches = vec![self.name()?];
                while self.parser.consume("or") {
                    catches.push(self.name()?);
                }
                self.parser.expect("then")?;
                let first_step = self.next_step();
                self.body_until(&["when", "end"])?;
                self.program.handlers.push(Handler { covered_steps: covered_steps.clone(), catches, first_step });
            }
        }
        self.aim(&jumps_to_end, self.next_step());
        self.parser.expect("end")
    }

    fn consume_initializer(&mut self) -> bool {
        self.parser.consume("default") || self.parser.consume_token(&Token::Assignment)
    }

    /// Compiles what follows LET, or one item of DECLARE.
    fn declaration(&mut self) -> Result<()> {
        let name = self.name()?;
        let declared = if self.parser.consume("exception") {
            Declared::Exception(self.exception(&name)?)
        } else if self.parser.consume("cursor for") {
            let is_result_set = matches!(self.parser.peek(1), Token::SemiColon);
            Declared::Cursor(if is_result_set { RowSource::Copy(self.name()?) } else { self.row_source(&[])? })
        } else if self.parser.consume("resultset") {
            if self.consume_initializer() {
                let source = self.row_source(&[])?;
                self.emit(Action::Fill { result_set: name.clone(), source });
            }
            Declared::ResultSet
        } else {
            let has_type = matches!(self.parser.peek(0), Token::Word(_)) && !self.parser.is_at("default");
            let column_type = if has_type { Some(parse_column_type(&mut self.parser)?) } else { None };
            let value = if self.consume_initializer() { self.expression_until(&[])? } else { "null".to_owned() };
            self.emit(Action::Declare { name: name.clone(), column_type, value });
            Declared::Variable
        };
        self.declare(&name, declared)
    }

    /// Reads the `(code, 'message')` that may follow EXCEPTION.
    fn exception(&mut self, name: &str) -> Result<Exception> {
        let mut exception = Exception { name: name.to_owned(), code: DEFAULT_EXCEPTION_CODE, message: name.to_owned() };
        if self.parser.consume_token(&Token::LParen) {
            let sign = if self.parser.consume_token(&Token::Minus) { -1 } else { 1 };
            exception.code = sign * self.parser.number::<i64>()?;
            self.parser.expect_token(&Token::Comma)?;
            exception.message = self.parser.string()?;
            self.parser.expect_token(&Token::RParen)?;
        }
        Ok(exception)
    }

    /// Reads a query or `(EXECUTE IMMEDIATE expression)`, up to the statement's end or one of some words.
    fn row_source(&mut self, words: &[&str]) -> Result<RowSource> {
        if *self.parser.peek(0) != Token::LParen || !is_word(self.parser.peek(1), "execute") {
            return self.expression_until(words).map(RowSource::Query);
        }
        self.parser.next_token();
        self.parser.expect("execute immediate")?;
        // The expression is read together with the parenthesis that closes it.
        Ok(RowSource::Dynamic(format!("({}", self.expression_until(words)?)))
    }

    fn assignment(&mut self) -> Result<()> {
        let name = self.name()?;
        self.parser.expect_token(&Token::Assignment)?;
        let action = match self.declared(&name) {
            Some(Declared::ResultSet) => Action::Fill { result_set: name, source: self.row_source(&[])? },
            _ => Action::Assign { name, value: self.expression_until(&[])? },
        };
        self.emit(action);
        Ok(())
    }

    /// Compiles IF or CASE from its first condition on. `next_branch` is the word that starts each further one.
    fn branches(&mut self, operand: Option<String>, next_branch: &str, closing: &str) -> Result<()> {
        let mut jumps_to_end = Vec::new();
        loop {
            self.line = self.parser.line();
            let mut condition = self.expression_until(&["then"])?;
            if let Some(operand) = &operand {
                condition = format!("({operand}) = ({condition})");
            }
            self.parser.expect("then")?;
            let test = self.emit(Action::JumpUnless { condition, target: UNKNOWN });
            self.body_until(&[next_branch, "else", "end"])?;
            jumps_to_end.push(self.emit(Action::Jump(UNKNOWN)));
            self.aim(&[test], self.next_step());
            if !self.parser.consume(next_branch) {
                break;
            }
        }
        if self.parser.consume("else") {
            self.body_until(&["end"])?;
        }
        self.aim(&jumps_to_end, self.next_step());
        self.parser.expect(&format!("end {closing}"))
    }

    fn for_loop(&mut self) -> Result<()> {
        let name = self.name()?;
        self.parser.expect("in")?;
        // Only the compiler can make a name like this.
        let hidden = format!("#{}", self.next_step());
        let source = match self.declared(&self.parser.peek(0).to_string().to_lowercase()) {
            Some(Declared::Cursor(source)) => self.name().map(|_| source)?,
            Some(Declared::ResultSet) => RowSource::Copy(self.name()?),
            _ => {
                let is_reversed = self.parser.consume("reverse");
                let first = self.expression_until(&["to", "do", "loop"])?;
                if self.parser.consume("to") {
                    return self.counting_loop(&name, &hidden, first, is_reversed);
                }
                RowSource::Query(first)
            }
        };
        self.emit(Action::Fill { result_set: hidden.clone(), source });
        let fetch = self.emit(Action::NextRow { result_set: hidden, record: name, at_end: UNKNOWN });
        self.rest_of_loop(fetch, None, "for")
    }

    fn counting_loop(&mut self, counter: &str, limit: &str, low: String, is_reversed: bool) -> Result<()> {
        let high = self.expression_until(&["do", "loop"])?;
        let (first, last, comparison, sign) = if is_reversed { (high, low, ">=", '-') } else { (low, high, "<=", '+') };
        self.in_new_scope(|compiler| {
            compiler.declare(counter, Declared::Variable)?;
            compiler.emit(Action::Declare { name: limit.to_owned(), column_type: None, value: last });
            compiler.emit(Action::Declare { name: counter.to_owned(), column_type: None, value: first });
            let condition = format!("`{counter}` {comparison} `{limit}`");
            let test = compiler.emit(Action::JumpUnless { condition, target: UNKNOWN });
            let count = Action::Assign { name: counter.to_owned(), value: format!("`{counter}` {sign} 1") };
            compiler.rest_of_loop(test, Some(count), "for")
        })
    }

    /// Compiles a loop from its DO or LOOP on. The step `test` starts each iteration, or jumps to the loop's end.
    fn rest_of_loop(&mut self, test: usize, after_iteration: Option<Action>, closing: &str) -> Result<()> {
        if !self.parser.consume_any(&["do", "loop"]) {
            return self.parser.expected("DO");
        }
        let exits = self.loop_body("end")?;
        self.aim(&exits.continues, self.next_step());
        if let Some(action) = after_iteration {
            self.emit(action);
        }
        self.emit(Action::Jump(test));
        self.aim(&[test], self.next_step());
        self.aim(&exits.breaks, self.next_step());
        if self.parser.consume("end loop") { Ok(()) } else { self.parser.expect(&format!("end {closing}")) }
    }

    fn repeat_loop(&mut self) -> Result<()> {
        let start = self.next_step();
        let exits = self.loop_body("until")?;
        self.aim(&exits.continues, self.next_step());
        self.parser.expect("until")?;
        let condition = self.expression_until(&["end"])?;
        self.emit(Action::JumpUnless { condition, target: start });
        self.aim(&exits.breaks, self.next_step());
        self.parser.expect("end repeat")
    }

    fn loop_body(&mut self, closing: &str) -> Result<LoopExits> {
        self.loops.push(LoopExits::default());
        self.body_until(&[closing])?;
        Ok(self.loops.pop().unwrap_or_default())
    }

    fn leave_iteration(&mut self, jumps_of: fn(&mut LoopExits) -> &mut Vec<usize>) -> Result<()> {
        let jump = self.emit(Action::Jump(UNKNOWN));
        let Some(exits) = self.loops.last_mut() else {
            return self.error("BREAK or CONTINUE is in no loop".to_owned());
        };
        jumps_of(exits).push(jump);
        Ok(())
    }
}
