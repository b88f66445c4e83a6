//! Guesses how often each conditional branch is taken.

use iced_x86::ConditionCode;

use crate::program::Program;

/// Loops tend to go on, values tend to differ, and compilers let the likely side fall through.
pub fn taken(program: &Program, index: usize, heads: &[bool]) -> f32 {
    let node = &program.nodes[index];
    match node.target.get() {
        Some(target) if target <= index && heads[target] => 0.9,
        Some(target) if target <= index || heads[target] => 0.6,
        _ if node.condition == ConditionCode::e => 0.3,
        _ => 0.4,
    }
}
