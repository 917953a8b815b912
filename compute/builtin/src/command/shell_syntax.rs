//! Finding the pipelines, background jobs and commands in a shell's text.
//!
//! The syntax is that of POSIX, with as much of Bash's as it takes never to mistake something else
//! for a pipe, such as the `|` in `((a | b))`.

use std::ops::Range;

/// The words that end a list of commands, or one part of a compound command.
const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
/// Longer operators come before those that they start with.
const OPERATORS: [&str; 12] = ["&&", "||", ";;&", ";;", ";&", "|&", "|", "&", ";", "(", ")", "\n"];
const REDIRECTIONS: [&str; 12] =
    ["<<<", "<<-", "<<", "&>>", "&>", ">>", "<&", ">&", "<>", ">|", "<", ">"];
/// What ends one item of a `case`.
const ITEM_ENDS: [&str; 3] = [";;", ";&", ";;&"];
/// No real command nests more deeply, and the parser's stack stays small.
const DEPTH_MAX: usize = 100;

/// A range of bytes in the text.
pub(super) type Span = Range<usize>;

/// What a text holds, outside its here-documents and backquotes.
#[derive(Default)]
pub(super) struct Outline {
    /// The pipelines of two or more stages.
    pub(super) pipelines: Vec<Pipeline>,
    pub(super) jobs: Vec<BackgroundJob>,
    /// What is between the parentheses of each `<(...)` and `>(...)`.
    pub(super) process_substitutions: Vec<Span>,
    /// What is between each pair of backquotes, and whether the pair is within double quotes.
    pub(super) backquotes: Vec<(Span, bool)>,
    pub(super) commands: Vec<SimpleCommand>,
    /// The operator of each redirection, and the file that it names.
    pub(super) redirections: Vec<(Span, Span)>,
    /// The name and the body of each function.
    pub(super) functions: Vec<(Span, Span)>,
    /// The commands and pipelines that are a condition, follow `!`, or come before `||`. An `||`
    /// that leads to a failing `exit` does not count, since it asks for a failure to end the
    /// command.
    pub(super) tested: Vec<Span>,
    /// Comments and single-quoted strings, in which the shell expands nothing.
    pub(super) inert: Vec<Span>,
}

pub(super) struct SimpleCommand {
    pub(super) span: Span,
    /// The command's words, with its assignments and without its redirections.
    pub(super) words: Vec<Span>,
}

pub(super) struct Pipeline {
    pub(super) stages: Vec<Span>,
    /// The `|` or `|&` after each stage but the last.
    pub(super) pipes: Vec<Span>,
}

impl Pipeline {
    pub(super) fn span(&self) -> Span {
        self.stages[0].start..self.stages[self.stages.len() - 1].end
    }
}

/// A command, or a list of them, that is followed by `&`.
pub(super) struct BackgroundJob {
    pub(super) span: Span,
    /// Whether the job's last stage sends its standard output somewhere else.
    pub(super) is_redirected: bool,
}

/// Parses `line`. Returns `None` if it is not in the shell's syntax, or not in the part of that
/// syntax that is known here.
pub(super) fn outline(line: &str) -> Option<Outline> {
    let mut parser = Parser { line, ..Parser::default() };
    parser.list(false)?;
    (parser.at == line.len()).then_some(parser.found)
}

#[derive(Default)]
struct Parser<'a> {
    line: &'a str,
    at: usize,
    depth: usize,
    /// The last lines of the here-documents that begin after the next newline, and whether tabs may
    /// lead each.
    delimiters: Vec<(String, bool)>,
    /// The name of the function whose body is the next command.
    function: Option<Span>,
    found: Outline,
}

impl<'a> Parser<'a> {
    /// Reads commands up to whatever closes the list, and leaves that unread.
    fn list(&mut self, is_condition: bool) -> Option<()> {
        self.depth += 1;
        // The job that an `&` would end, and those of its pipelines that no `||` has followed yet.
        let (mut job, mut untested) = (None::<BackgroundJob>, Vec::new());
        let mut joiner = "";
        while self.depth <= DEPTH_MAX {
            let token = self.peek();
            match token {
                "&&" | "||" => {
                    joiner = token;
                    self.skip_token().and_then(|()| self.skip_newlines())?
                }
                "&" | ";" | "\n" => {
                    self.found.jobs.extend(job.take().filter(|_| token == "&"));
                    untested.clear();
                    self.skip_token()?;
                }
                "" | ")" => break,
                _ if ITEM_ENDS.contains(&token) || CLOSERS.contains(&token) => break,
                _ => {
                    let start = job.as_ref().map_or(self.at, |job| job.span.start);
                    let is_negated = token == "!" && self.skip_token().is_some();
                    let known = self.found.commands.len();
                    let (span, is_redirected) = self.pipeline()?;
                    if std::mem::take(&mut joiner) == "||" && !self.gives_up_since(known) {
                        self.found.tested.append(&mut untested);
                    }
                    job = Some(BackgroundJob { span: start..span.end, is_redirected });
                    match is_condition || is_negated {
                        true => self.found.tested.push(span),
                        false => untested.push(span),
                    }
                }
            }
        }
        self.depth -= 1;
        (self.depth < DEPTH_MAX).then_some(())
    }

    /// Whether a command after the first `known` is an `exit` other than `exit 0`.
    fn gives_up_since(&self, known: usize) -> bool {
        self.found.commands[known..].iter().any(|command| {
            let mut words = command.words.iter().map(|word| &self.line[word.clone()]);
            words.next() == Some("exit") && words.next() != Some("0")
        })
    }

    /// Reads a pipeline. Returns where it lies, and whether its last stage redirects its standard
    /// output.
    fn pipeline(&mut self) -> Option<(Span, bool)> {
        let (first, mut is_redirected) = self.command()?;
        let mut pipeline = Pipeline { stages: vec![first], pipes: Vec::new() };
        while let pipe @ ("|" | "|&") = self.peek() {
            pipeline.pipes.push(self.at..self.at + pipe.len());
            self.skip_token()?;
            self.skip_newlines()?;
            let stage;
            (stage, is_redirected) = self.command()?;
            pipeline.stages.push(stage);
        }
        let span = pipeline.span();
        self.found.pipelines.extend((pipeline.stages.len() > 1).then_some(pipeline));
        Some((span, is_redirected))
    }

    /// Reads one command with its redirections. Returns where it lies, and whether it redirects its
    /// standard output.
    fn command(&mut self) -> Option<(Span, bool)> {
        let (first, start) = (self.peek(), self.at);
        let function = self.function.take();
        if !self.skip_arithmetic() {
            self.skip_compound(first)?;
        }
        let (mut end, mut words, mut is_redirected) = (self.at, Vec::new(), false);
        // The number before a redirection, as in `2>`.
        let mut descriptor = None;
        loop {
            let (token, token_start) = (self.peek(), self.at);
            let is_redirection =
                REDIRECTIONS.contains(&token) && !self.is_at_process_substitution();
            match token {
                // The definition of a function, whose body is the next command of the list.
                "(" if end > start => {
                    self.skip_token()?;
                    (self.peek() == ")").then(|| self.skip_token())??;
                    self.function = words.pop().or(self.function.take());
                    return Some((start..self.at, false));
                }
                _ if first == "function" => return Some((start..end, false)),
                _ if token.is_empty() || OPERATORS.contains(&token) => break,
                _ => self.skip_token()?,
            }
            if is_redirection {
                is_redirected |=
                    !token.starts_with('<') && descriptor.is_none_or(|number| number == 1);
                descriptor = None;
                // A here-document's delimiter has been read with its operator.
                if !matches!(token, "<<" | "<<-") {
                    let (_, target_start) = (self.peek(), self.at);
                    self.skip_token()?;
                    let operator = token_start..token_start + token.len();
                    self.found.redirections.push((operator, target_start..self.at));
                }
            } else {
                let is_before_redirection = self.line[self.at..].starts_with(['<', '>']);
                let number = self.line[token_start..self.at].parse::<u32>().ok();
                descriptor = number.filter(|_| is_before_redirection);
                words.extend(descriptor.is_none().then_some(token_start..self.at));
            }
            end = self.at;
        }
        let command = (!words.is_empty()).then_some(SimpleCommand { span: start..end, words });
        self.found.commands.extend(command);
        self.found.functions.extend(function.map(|name| (name, start..end)));
        (end > start).then_some((start..end, is_redirected))
    }

    /// Reads the compound command that starts with the word `first`, if one does.
    fn skip_compound(&mut self, first: &str) -> Option<()> {
        let mut after_first = |read: &dyn Fn(&mut Self) -> Option<()>| {
            self.skip_token()?;
            read(self)
        };
        match first {
            "(" => after_first(&|parser| parser.lists_until(")", false)),
            "{" => after_first(&|parser| parser.lists_until("}", false)),
            "if" => after_first(&|parser| parser.lists_until("fi", true)),
            "while" | "until" => after_first(&|parser| parser.lists_until("done", true)),
            "for" | "select" => after_first(&Self::for_loop),
            "case" => after_first(&Self::case_items),
            // Bash's own test, in which `|` is no pipe.
            "[[" => after_first(&|parser| parser.skip_past("]]")),
            "function" => after_first(&|parser| {
                let (name, start) = (parser.peek(), parser.at);
                parser.function = Some(start..start + name.len());
                parser.skip_token()
            }),
            "coproc" => None,
            _ => Some(()),
        }
    }

    /// Reads Bash's `((...))`, if that comes next.
    fn skip_arithmetic(&mut self) -> bool {
        let rest = &self.line.as_bytes()[self.at..];
        let inner_end = rest.starts_with(b"((").then(|| closing_parenthesis(&rest[1..])).flatten();
        let length =
            inner_end.map(|end| end + 3).filter(|length| rest.get(length - 1) == Some(&b')'));
        self.at += length.unwrap_or(0);
        length.is_some()
    }

    fn is_at_process_substitution(&self) -> bool {
        matches!(self.line.as_bytes()[self.at..], [b'<' | b'>', b'(', ..])
    }

    /// Reads the parts of a compound command, and the word `last` that ends it.
    fn lists_until(&mut self, last: &str, mut is_condition: bool) -> Option<()> {
        loop {
            self.list(is_condition)?;
            let closer = self.peek();
            self.skip_token()?;
            match closer {
                _ if closer == last => return Some(()),
                "then" | "elif" | "else" | "do" => is_condition = closer == "elif",
                _ => return None,
            }
        }
    }

    fn for_loop(&mut self) -> Option<()> {
        self.peek();
        if !self.skip_arithmetic() {
            self.skip_token().and_then(|()| self.skip_newlines())?;
        }
        if self.peek() == "in" {
            while !matches!(self.peek(), ";" | "\n") {
                self.skip_token()?;
            }
        }
        self.lists_until("done", false)
    }

    fn case_items(&mut self) -> Option<()> {
        self.skip_past("in")?;
        loop {
            self.skip_newlines()?;
            match self.peek() {
                "esac" => return self.skip_token(),
                token if ITEM_ENDS.contains(&token) => self.skip_token()?,
                _ => self.skip_past(")").and_then(|()| self.list(false))?,
            }
        }
    }

    fn skip_past(&mut self, token: &str) -> Option<()> {
        while self.peek() != token {
            self.skip_token()?;
        }
        self.skip_token()
    }

    fn skip_newlines(&mut self) -> Option<()> {
        while self.peek() == "\n" {
            self.skip_token()?;
        }
        Some(())
    }

    /// Passes over blanks and comments. Returns the operator that follows, or nothing at the end,
    /// or else enough of the next word to tell whether it is a reserved one.
    fn peek(&mut self) -> &'a str {
        loop {
            let rest = &self.line[self.at..];
            self.at += match rest.as_bytes() {
                [b' ' | b'\t', ..] => 1,
                [b'\\', b'\n', ..] => 2,
                [b'#', ..] => {
                    let length = rest.find('\n').unwrap_or(rest.len());
                    self.found.inert.push(self.at..self.at + length);
                    length
                }
                _ => {
                    let mut symbols = REDIRECTIONS.iter().chain(&OPERATORS);
                    let symbol = symbols.find(|symbol| rest.starts_with(*symbol));
                    let word_end = || rest.bytes().position(ends_word).unwrap_or(rest.len());
                    return &rest[..symbol.map_or_else(word_end, |symbol| symbol.len())];
                }
            };
        }
    }

    /// Moves past the next token. It fails at the end of the text.
    fn skip_token(&mut self) -> Option<()> {
        let token = Some(self.peek()).filter(|token| !token.is_empty())?;
        if !ends_word(token.as_bytes()[0]) {
            return self.skip_word();
        } else if self.is_at_process_substitution() {
            self.at += 2;
            let start = self.at;
            self.list(false)?;
            self.found.process_substitutions.push(start..self.at);
            return (self.peek() == ")").then(|| self.at += 1);
        }
        self.at += token.len();
        if matches!(token, "<<" | "<<-") {
            self.peek();
            let start = self.at;
            self.skip_until(ends_word, false)?;
            let delimiter = self.line[start..self.at].replace(['\'', '"', '\\'], "");
            self.delimiters.push((delimiter, token == "<<-"));
        } else if token == "\n" {
            for (delimiter, strips_tabs) in std::mem::take(&mut self.delimiters) {
                for line in self.line[self.at..].split_inclusive('\n') {
                    self.at += line.len();
                    let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
                    if line.trim_end_matches('\n') == delimiter {
                        break;
                    }
                }
            }
        }
        Some(())
    }

    /// Moves past a word. In Bash, a word goes on through the parentheses of an array, as in `a=(1
    /// 2)`, and through those of a pattern, as in `@(a|b)`.
    fn skip_word(&mut self) -> Option<()> {
        let (start, mut open) = (self.at, 0);
        loop {
            self.skip_until(ends_word, false)?;
            let (word, next) = (&self.line[start..self.at], self.line.as_bytes().get(self.at));
            let may_open =
                open > 0 || (word != "!" && word.ends_with(['=', '@', '?', '*', '+', '!']));
            match next {
                Some(b'(') if may_open => open += 1,
                _ if open == 0 => return Some(()),
                Some(b')') => open -= 1,
                next => _ = next?,
            }
            self.at += 1;
            if open > 0 {
                // An array may have comments.
                self.peek();
            }
        }
    }

    /// Goes on to the next byte for which `ends` holds, outside any quotes and substitutions that
    /// begin on the way. Between double quotes, a single one is an ordinary character.
    fn skip_until(&mut self, ends: fn(u8) -> bool, is_double_quoted: bool) -> Option<()> {
        self.depth += 1;
        while self.depth <= DEPTH_MAX {
            let rest = self.line.as_bytes().get(self.at..)?;
            if rest.first().is_none_or(|byte| ends(*byte)) {
                self.depth -= 1;
                return Some(());
            }
            self.at += 1;
            match rest {
                [b'\\', _, ..] => {}
                [b'\'', inside @ ..] if !is_double_quoted => {
                    let span = self.at..self.at + memchr::memchr(b'\'', inside)?;
                    self.at = span.end;
                    self.found.inert.push(span);
                }
                [b'"', ..] => self.skip_until(|byte| byte == b'"', true)?,
                [b'`', inside @ ..] => {
                    let span = self.at..self.at + closing_quote(inside, b'`')?;
                    self.at = span.end;
                    self.found.backquotes.push((span, is_double_quoted));
                }
                [b'$', b'\'', inside @ ..] if !is_double_quoted => {
                    self.at += 1 + closing_quote(inside, b'\'')?
                }
                [b'$', b'{', ..] => self.skip_until(|byte| byte == b'}', is_double_quoted)?,
                [b'$', inside @ ..] if inside.starts_with(b"((") => {
                    self.at += closing_parenthesis(inside)?
                }
                [b'$', b'(', ..] => {
                    self.at += 1;
                    self.list(false)?;
                }
                _ => continue,
            }
            // The escaped byte, or the one that closes what has just been passed over.
            self.at += 1;
        }
        None
    }
}

fn ends_word(byte: u8) -> bool {
    b" \t\n|&;()<>".contains(&byte)
}

/// The first `quote` that no backslash escapes.
fn closing_quote(text: &[u8], quote: u8) -> Option<usize> {
    let mut is_escaped = false;
    text.iter().position(|byte| {
        let closes = *byte == quote && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        closes
    })
}

/// The index of the parenthesis that closes the one with which `text` starts.
fn closing_parenthesis(text: &[u8]) -> Option<usize> {
    let mut open = 0;
    text.iter().position(|byte| {
        open += i32::from(*byte == b'(') - i32::from(*byte == b')');
        open == 0
    })
}
