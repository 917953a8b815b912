//! Finding the pipelines in a POSIX shell's command line, and where each of their stages lies.

use std::ops::Range;

/// The words that end a list of commands, or one part of a compound command.
const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
/// Longer operators come before those that they start with.
const OPERATORS: [&str; 9] = ["&&", "||", ";;", "|", "&", ";", "(", ")", "\n"];
const REDIRECTIONS: [&str; 9] = ["<<-", "<<", ">>", "<&", ">&", "<>", ">|", "<", ">"];
/// No real command nests more deeply, and the parser's stack stays small.
const DEPTH_MAX: usize = 100;

/// The byte ranges of one pipeline's stages.
pub(super) type Pipeline = Vec<Range<usize>>;

/// Every pipeline of two or more stages, or `None` if `line` is not in the POSIX shell's syntax.
/// Those between backquotes or in a here-document are not found.
pub(super) fn pipelines(line: &str) -> Option<Vec<Pipeline>> {
    let mut parser = Parser { line, ..Parser::default() };
    parser.list()?;
    (parser.at == line.len()).then_some(parser.found)
}

#[derive(Default)]
struct Parser<'a> {
    line: &'a str,
    at: usize,
    depth: usize,
    /// The last lines of the here-documents that begin after the next newline.
    delimiters: Vec<String>,
    found: Vec<Pipeline>,
}

impl<'a> Parser<'a> {
    /// Reads commands up to whatever closes the list, and leaves that unread.
    fn list(&mut self) -> Option<()> {
        self.depth += 1;
        while self.depth <= DEPTH_MAX {
            match self.peek() {
                "&&" | "||" | "&" | ";" | "\n" | "!" => self.skip_token()?,
                token if matches!(token, "" | ")" | ";;") || CLOSERS.contains(&token) => {
                    self.depth -= 1;
                    return Some(());
                }
                _ => self.pipeline()?,
            }
        }
        None
    }

    fn pipeline(&mut self) -> Option<()> {
        let mut stages = vec![self.command()?];
        while self.peek() == "|" {
            self.skip_token()?;
            self.skip_newlines()?;
            stages.push(self.command()?);
        }
        self.found.extend((stages.len() > 1).then_some(stages));
        Some(())
    }

    /// Reads one command with its redirections, and returns where it lies.
    fn command(&mut self) -> Option<Range<usize>> {
        let (first, start) = (self.peek(), self.at);
        self.skip_token()?;
        match first {
            "(" => self.lists_until(")")?,
            "{" => self.lists_until("}")?,
            "if" => self.lists_until("fi")?,
            "while" | "until" | "for" => self.lists_until("done")?,
            "case" => self.case_items()?,
            // Bash's own test, in which `|` is no pipe.
            "[[" => self.skip_past("]]")?,
            _ if OPERATORS.contains(&first) => return None,
            _ => {}
        }
        let mut end = self.at;
        loop {
            match self.peek() {
                // The definition of a function, whose body is the next command of the list.
                "(" => {
                    self.skip_token()?;
                    (self.peek() == ")").then(|| self.skip_token())??;
                    return Some(start..self.at);
                }
                token if token.is_empty() || OPERATORS.contains(&token) => return Some(start..end),
                _ => self.skip_token()?,
            }
            end = self.at;
        }
    }

    /// Reads the parts of a compound command, and the word `last` that ends it.
    fn lists_until(&mut self, last: &str) -> Option<()> {
        loop {
            self.list()?;
            let closer = self.peek();
            self.skip_token()?;
            match closer {
                _ if closer == last => return Some(()),
                "then" | "elif" | "else" | "do" => {}
                _ => return None,
            }
        }
    }

    fn case_items(&mut self) -> Option<()> {
        self.skip_past("in")?;
        loop {
            self.skip_newlines()?;
            match self.peek() {
                "esac" => return self.skip_token(),
                ";;" => self.skip_token()?,
                _ => self.skip_past(")").and_then(|()| self.list())?,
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

    /// Passes over blanks and comments. Returns the operator that follows, or nothing at the end, or
    /// else enough of the next word to tell whether it is a reserved one.
    fn peek(&mut self) -> &'a str {
        loop {
            let rest = &self.line[self.at..];
            self.at += match rest.as_bytes() {
                [b' ' | b'\t', ..] => 1,
                [b'\\', b'\n', ..] => 2,
                [b'#', ..] => rest.find('\n').unwrap_or(rest.len()),
                _ => {
                    let mut symbols = REDIRECTIONS.iter().chain(&OPERATORS);
                    let symbol = symbols.find(|symbol| rest.starts_with(*symbol));
                    let word_end = || rest.bytes().position(ends_word).unwrap_or(rest.len());
                    return &rest[..symbol.map_or_else(word_end, |symbol| symbol.len())];
                }
            };
        }
    }

    /// Fails at the end of the line.
    fn skip_token(&mut self) -> Option<()> {
        let token = Some(self.peek()).filter(|token| !token.is_empty())?;
        if !ends_word(token.as_bytes()[0]) {
            return self.skip_until(ends_word, false);
        }
        self.at += token.len();
        if token.starts_with("<<") {
            self.peek();
            let start = self.at;
            self.skip_until(ends_word, false)?;
            self.delimiters.push(self.line[start..self.at].replace(['\'', '"', '\\'], ""));
        } else if token == "\n" {
            for delimiter in std::mem::take(&mut self.delimiters) {
                for line in self.line[self.at..].split_inclusive('\n') {
                    self.at += line.len();
                    if line.trim_matches(['\t', '\n']) == delimiter {
                        break;
                    }
                }
            }
        }
        Some(())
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
                    self.at += memchr::memchr(b'\'', inside)?
                }
                [b'"', ..] => self.skip_until(|byte| byte == b'"', true)?,
                [b'`', inside @ ..] => self.at += closing_backquote(inside)?,
                [b'$', b'{', ..] => self.skip_until(|byte| byte == b'}', is_double_quoted)?,
                [b'$', inside @ ..] if inside.starts_with(b"((") => {
                    self.at += closing_parenthesis(inside)?
                }
                [b'$', b'(', ..] => {
                    self.at += 1;
                    self.list()?;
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

fn closing_backquote(text: &[u8]) -> Option<usize> {
    let mut is_escaped = false;
    text.iter().position(|byte| {
        let closes = *byte == b'`' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        closes
    })
}

/// For the one with which `text` starts.
fn closing_parenthesis(text: &[u8]) -> Option<usize> {
    let mut open = 0;
    text.iter().position(|byte| {
        open += i32::from(*byte == b'(') - i32::from(*byte == b')');
        open == 0
    })
}
