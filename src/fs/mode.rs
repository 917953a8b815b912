//! Permission bits as `chmod` takes them and `ls` shows them.

/// A change to a mode, in octal or as in `u+x,go-w`.
pub(super) struct ModeChange(Vec<Step>);

struct Step {
    operator: char,
    /// The bits that belong to the classes of user that the step names.
    scope: u32,
    bits: u32,
    /// `X`: execute, but only for directories and for files that someone may execute.
    search: bool,
}

impl ModeChange {
    pub(super) fn parse(text: &str) -> Option<ModeChange> {
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            let bits = u32::from_str_radix(text, 8).ok().filter(|bits| *bits <= 0o7777)?;
            let step = Step { operator: '=', scope: 0o7777, bits, search: false };
            return Some(ModeChange(vec![step]));
        }
        text.split(',').map(Step::parse).collect::<Option<_>>().map(ModeChange)
    }

    pub(super) fn apply(&self, mode: u32, is_directory: bool) -> u32 {
        self.0.iter().fold(mode, |mode, step| {
            let search = step.search && (is_directory || mode & 0o111 != 0);
            let bits = (step.bits | if search { 0o111 } else { 0 }) & step.scope;
            match step.operator {
                '+' => mode | bits,
                '-' => mode & !bits,
                _ => mode & !step.scope | bits,
            }
        })
    }
}

impl Step {
    fn parse(text: &str) -> Option<Step> {
        let (who, rest) = text.split_at(text.find(['+', '-', '='])?);
        let (operator, what) = (rest.chars().next()?, &rest[1..]);
        let classes = [('u', 0o4700), ('g', 0o2070), ('o', 0o1007), ('a', 0o7777)];
        let rights =
            [('r', 0o444), ('w', 0o222), ('x', 0o111), ('s', 0o6000), ('t', 0o1000), ('X', 0)];
        let scope = if who.is_empty() { 0o7777 } else { union(who, &classes)? };
        let step =
            Step { operator, scope, bits: union(what, &rights)?, search: what.contains('X') };
        (operator == '=' || !what.is_empty()).then_some(step)
    }
}

fn union(letters: &str, meanings: &[(char, u32)]) -> Option<u32> {
    let meaning = |letter| meanings.iter().find(|(known, _)| *known == letter);
    letters.chars().try_fold(0, |bits, letter| Some(bits | meaning(letter)?.1))
}

/// The mode as `ls` shows it, such as `rwxr-xr-t`.
pub(super) fn symbolic(mode: u32) -> String {
    let class = |(shift, special, letter): (u32, u32, char)| {
        let bit = |mask: u32, letter| if mode >> shift & mask != 0 { letter } else { '-' };
        let execute = match (mode & special != 0, bit(1, 'x')) {
            (false, plain) => plain,
            (true, 'x') => letter,
            (true, _) => letter.to_ascii_uppercase(),
        };
        [bit(4, 'r'), bit(2, 'w'), execute]
    };
    [(6, 0o4000, 's'), (3, 0o2000, 's'), (0, 0o1000, 't')].into_iter().flat_map(class).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_apply_in_order() {
        for (text, before, is_directory, after) in [
            ("1750", 0o644, true, 0o1750),
            ("u+x,go-r", 0o644, false, 0o700),
            ("-w", 0o666, false, 0o444),
            ("go=", 0o2755, false, 0o700),
            ("a=r,u+w", 0o777, false, 0o644),
            ("+t", 0o777, true, 0o1777),
            ("g+s", 0o755, true, 0o2755),
            ("a+X", 0o600, false, 0o600),
            ("a+X", 0o700, false, 0o711),
            ("a+X", 0o600, true, 0o711),
        ] {
            assert_eq!(
                ModeChange::parse(text).unwrap().apply(before, is_directory),
                after,
                "{text}"
            );
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "8", "17777", "+755", "u", "u+", "z+r", "u+q", "u+r,", "é=r"] {
            assert!(ModeChange::parse(text).is_none(), "{text}");
        }
    }

    #[test]
    fn special_bits_take_the_place_of_execute() {
        assert_eq!([0o640, 0o1777, 0o7654].map(symbolic), ["rw-r-----", "rwxrwxrwt", "rwSr-sr-T"]);
    }
}
