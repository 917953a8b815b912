//! Values as Java prints them.

use std::fmt::{Display, LowerExp};

/// Formats a `float` or a `double`: plainly from 0.001 to under 10 million, and otherwise as in
/// `1.0E7`.
pub fn real<T: Display + LowerExp>(number: T) -> String {
    let with_point = |digits: &str| match digits.contains('.') {
        true => digits.to_owned(),
        false => format!("{digits}.0"),
    };
    match format!("{number:e}").split_once('e') {
        Some((_, "-3" | "-2" | "-1" | "0" | "1" | "2" | "3" | "4" | "5" | "6")) => {
            with_point(&number.to_string())
        }
        Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
        None => number.to_string().replace("inf", "Infinity"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_changes_at_a_thousandth_and_at_ten_million() {
        let numbers = [0.0, -0.001, 0.00099, 9_999_999.5, 1e7, f64::NAN, f64::NEG_INFINITY];
        let shown = ["0.0", "-0.001", "9.9E-4", "9999999.5", "1.0E7", "NaN", "-Infinity"];
        assert_eq!(numbers.map(real), shown);
        assert_eq!(real(0.1f32), "0.1");
    }
}
