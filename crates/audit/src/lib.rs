//! Records a program, replays it through the real defence on a model machine, and reports what
//! the host could tell.

pub mod record;
