//! Each part of the shield is a struct of references to just the state that it needs.

/// Makes one such struct from the fields of the same names in another.
macro_rules! borrow {
    ($from:expr => $part:ident { $($field:ident),* } $({ $($name:ident: $value:expr),* })?) => {
        $part { $($field: $from.$field,)* $($($name: $value),*)? }
    };
}

pub(crate) use borrow;
