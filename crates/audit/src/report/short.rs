//! Names that fit a line.

const LONGEST: usize = 60;

/// A demangled name without its return type and template arguments. What is still too long loses
/// its start.
pub fn short_name(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0_usize);
    // Rust's `<Type as Trait>::function` keeps its first brackets.
    let kept = usize::from(name.starts_with('<'));
    let mut floor = kept;
    for c in name.chars() {
        let is_operator = short
            .trim_end_matches(['<', '>', '=', '-'])
            .ends_with("operator");
        match c {
            '<' | '>' if depth == 0 && is_operator => short.push(c),
            '<' => {
                depth += 1;
                if depth <= floor + 1 {
                    short.push_str(if depth > floor { "<>" } else { "<" });
                }
            }
            '>' if depth > 0 => {
                if depth == floor {
                    short.push('>');
                    floor = 0;
                }
                depth -= 1;
            }
            _ if depth > floor => {}
            ' ' if kept == 0 && !short.contains("operator") && !name.contains(" for ") => {
                short.clear()
            }
            _ => short.push(c),
        }
    }
    let short = short.replace("__cxx11::", "");
    match short.chars().count().checked_sub(LONGEST) {
        Some(excess @ 1..) => "..."
            .chars()
            .chain(short.chars().skip(excess + 3))
            .collect(),
        _ => short,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_what_tells_them_apart() {
        for (long, short) in [
            ("memcpy", "memcpy"),
            (
                "std::map<int, std::vector<int> >::operator[]",
                "std::map<>::operator[]",
            ),
            (
                "std::pair<int, bool> std::__cxx11::list<int>::put<long>",
                "std::list<>::put<>",
            ),
            ("bool std::operator< <char>", "std::operator< <>"),
            ("Stream<char>::operator>>", "Stream<>::operator>>"),
            ("Box<int>::operator->", "Box<>::operator->"),
            ("operator new", "operator new"),
            ("vtable for Shape<int>", "vtable for Shape<>"),
            ("<Vec<u8> as Hash>::hash<Sip>", "<Vec<> as Hash>::hash<>"),
            ("call<void ", "call<>"),
        ] {
            assert_eq!(short_name(long), short);
        }
        let long = short_name(&("é::".repeat(40) + "end"));
        assert!(
            long.chars().count() == LONGEST && long.starts_with("...") && long.ends_with("end")
        );
    }
}
