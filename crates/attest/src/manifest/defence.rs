//! The `[defence]` table, whose keys are the options of `pageblind run`.

use abi::settings::Settings;

use super::{
    fields::{Field, Result},
    units::{MOVES, PRESETS, RESPONSES, budget, count, size},
};

pub fn read(field: Field) -> Result<Settings> {
    let keys = lines(&Settings::default()).map(|(key, _)| key);
    let table = field.table(&keys)?;
    let mut to = Settings::default();
    table.set("preset", &mut to.preset, |f| f.choice(&PRESETS))?;
    table.set("strict", &mut to.strict, Field::flag)?;
    table.set("rerandomize", &mut to.rerandomize, |f| f.choice(&MOVES))?;
    table.set("rerandomize_every", &mut to.rerandomize_every, |f| {
        f.number(count).map(Some)
    })?;
    table.set("resident", &mut to.resident, |f| f.number(size).map(Some))?;
    table.set("recent", &mut to.recent, |f| f.number(count))?;
    table.set("hot", &mut to.hot, |f| f.number(count))?;
    table.set("exit_budget", &mut to.exit_budget, |f| {
        budget(&f.string()?).map(Some).map_err(|why| f.invalid(why))
    })?;
    table.set("window", &mut to.window, |f| f.number(count))?;
    table.set("alarm_rate", &mut to.alarm_rate, Field::real)?;
    table.set("alpha", &mut to.alpha, Field::real)?;
    table.set("grace", &mut to.grace, |f| f.number(count))?;
    table.set("on_alarm", &mut to.on_alarm, |f| {
        f.choice(&RESPONSES).map(Some)
    })?;
    defence::validate(&to).map_err(|why| {
        // The message starts with the name of an option.
        let why = why.replace('-', "_");
        let key = why.split([' ', '\'']).next().unwrap_or_default();
        table.get(key).unwrap_or(field).invalid(&why)
    })?;
    Ok(to)
}

/// The preset, and what differs from the defaults.
pub fn write(settings: &Settings) -> String {
    let changed = lines(settings).into_iter().zip(lines(&Settings::default()));
    changed
        .filter(|(own, default)| own != default || own.0 == "preset")
        .filter_map(|((key, value), _)| Some(format!("{key} = {}\n", value?)))
        .collect()
}

fn lines(of: &Settings) -> [(&'static str, Option<String>); 13] {
    fn name<T: PartialEq>(choices: &[(&str, T)], value: T) -> Option<String> {
        let (name, _) = choices.iter().find(|(_, own)| *own == value)?;
        Some(format!("{name:?}"))
    }
    let number = |number: u64| number.to_string();
    [
        ("preset", name(&PRESETS, of.preset)),
        ("strict", Some(of.strict.to_string())),
        ("rerandomize", name(&MOVES, of.rerandomize)),
        ("rerandomize_every", of.rerandomize_every.map(number)),
        ("resident", of.resident.map(number)),
        ("recent", Some(of.recent.to_string())),
        ("hot", Some(of.hot.to_string())),
        (
            "exit_budget",
            of.exit_budget
                .map(|budget| format!("\"{},{}\"", budget.every, budget.burst)),
        ),
        ("window", Some(of.window.to_string())),
        ("alarm_rate", Some(format!("{:?}", of.alarm_rate))),
        ("alpha", Some(format!("{:?}", of.alpha))),
        ("grace", Some(of.grace.to_string())),
        ("on_alarm", of.on_alarm.and_then(|to| name(&RESPONSES, to))),
    ]
}
