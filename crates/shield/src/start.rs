//! Starting a program.

use alloc::{boxed::Box, string::ToString};

use abi::{
    calls::Sysno,
    launch::{Handover, Launch, Program},
};
use defence::Defence;
use linux_raw_sys::prctl::PR_SET_NAME;
use platform::{Cores, Exit, Platform, Request, cpu::Cpu};
use rand_core::Rng;

use crate::{
    alarm,
    boot::Boot,
    code::{Cache, Code, Hardening},
    descriptors::Descriptors,
    enclave::Enclave,
    error::{Error, Result},
    filter::Seccomp,
    guard::Guard,
    identity::Identity,
    loader::{
        Failure,
        find::Executable,
        map::map,
        stack::{self, Contents},
    },
    memory::Space,
    own::{self, Console, Own, file},
    private::Files,
    process::Process,
    random::Random,
    record::{self, Recorder, Recording},
    run::parallel,
    serve::Layout,
    state::Shield,
    stats::Tally,
    threads::{Position, Thread, Threads, signal::Signals, thread},
    trace::Trace,
};

/// Runs a program from start to end.
pub fn run<P: Platform>(platform: P, boot: Boot) -> Exit {
    start(platform, boot, |mut shield| shield.run_to_end())
}

/// The same, with its threads on several cores.
pub fn run_on_cores<P: Cores>(platform: P, boot: Boot) -> Exit {
    start(platform, boot, parallel::run)
}

fn start<P: Platform>(mut platform: P, mut boot: Boot, run: fn(Shield<P>) -> Exit) -> Exit {
    let console = Console::new(&mut platform, &boot.launch);
    let Groundwork {
        mut random,
        defence,
        hardening,
        recording,
    } = match lay_ground(&mut platform, &mut boot) {
        Ok(groundwork) => groundwork,
        Err(error) => return fail(&console, &mut platform, error),
    };
    let (recorder, trace) = recording.unzip();
    let mut layout = match recorder {
        Some(_) => Random::new(Some(record::LAYOUT_SEED)).stream(&mut platform),
        None => random.stream(&mut platform),
    };
    let mut secrets = random.stream(&mut platform);
    let mut space = Space::new(platform, defence, &mut layout);
    space.trace = trace;
    let directory = boot.launch.cache_dir.clone();
    let mut code = Code::new(
        directory.map(|directory| Cache::new(&mut space.platform, directory)),
        record::probes(&boot.launch),
        hardening,
        layout.next_u64(),
        boot.launch.most_cores().unwrap_or(usize::MAX),
    );
    let files = Files::new(&boot.launch.private);
    let (process, stack) = match load(
        &mut space,
        &mut code,
        &console,
        &boot,
        &files,
        recorder.as_deref(),
        &mut secrets,
    ) {
        Ok(loaded) => loaded,
        Err(error) => return fail(&console, &mut space.platform, error),
    };

    let heap = space.heap_start()..space.heap_start();
    let mut shield = Shield {
        space,
        code,
        files,
        layout: Layout {
            heap,
            stack: stack.range,
            auxv: stack.auxv,
            is_short: false,
        },
        exec_strings: Default::default(),
        process,
        launch: boot.launch,
        console,
        random,
        recording: Recording(recorder),
        enclave: None,
        tally: Tally::default(),
        request: Request::default(),
    };
    match make_ready(&mut shield) {
        Ok(()) => run(shield),
        Err(error) => fail(&shield.console, &mut shield.space.platform, error),
    }
}

/// What must succeed before there is an address space.
struct Groundwork {
    random: Random,
    defence: Defence,
    hardening: Hardening,
    recording: Option<(Box<Recorder>, Trace)>,
}

fn lay_ground(platform: &mut impl Platform, boot: &mut Boot) -> Result<Groundwork> {
    boot.follow_manifest()?;
    let launch = &boot.launch;
    defence::validate(&launch.settings).map_err(|why| Error::failed(why.to_string()))?;
    let mut random = Random::new(launch.insecure_seed);
    let seed = random.seed(platform);
    Ok(Groundwork {
        random,
        defence: defend(platform, launch, seed)?,
        hardening: Hardening::new(launch.plan.as_ref())?,
        recording: record::start(platform, launch)?,
    })
}

fn make_ready<P: Platform>(shield: &mut Shield<P>) -> Result<()> {
    if shield.launch.account.is_some() {
        alarm::share_budget(&mut shield.space, &mut shield.launch);
    }
    if shield.space.platform.link().is_some() {
        shield.enclave = Some(Enclave::new(&shield.launch)?.into());
    }
    // A log and a recording must have every call.
    let is_unobserved = shield.enclave.is_none() && !shield.recording.is_on();
    shield.space.platform.answer_clocks(is_unobserved);
    shield
        .agent()
        .map_or(Ok(()), |mut agent| agent.join_monitor())?;
    // A child that ends within a period leaves no file.
    match shield.launch.stats_every {
        Some(_) if shield.process.is_first => shield.reporter().report()?,
        _ => shield.reporter().schedule_report()?,
    }
    let key = shield.launch.sealing_key.take();
    shield.checker().open_files(key)?;
    shield.launch.marks.clear();
    shield.scheduler().masks_changed()
}

fn defend(platform: &mut impl Platform, launch: &Launch, seed: [u8; 32]) -> Result<Defence> {
    let mut defence = Defence::for_tlb(&launch.settings, platform.tlb_room(), seed);
    if let Program::Executed(handover) = &launch.program {
        defence.inherit_debt(handover.debt);
    }
    let is_sensed = defence.senses() && !launch.insecure_no_sensor && launch.record.is_none();
    if is_sensed && !platform.start_sensor(defence.refills())? {
        return Err(Error::failed(
            "this machine's time stamp cannot tell an empty TLB from a whole one, so the host's \
             exits would go unseen; --insecure-no-sensor runs all the same",
        ));
    }
    Ok(defence)
}

fn fail(console: &Console, platform: &mut impl Platform, error: Error) -> Exit {
    let end = error.into_end();
    if let Some(message) = &end.message {
        console.last_words(platform, message);
    }
    end.exit
}

fn load<P: Platform>(
    space: &mut Space<P>,
    code: &mut Code,
    console: &Console,
    boot: &Boot,
    files: &Files,
    recorder: Option<&Recorder>,
    random: &mut impl Rng,
) -> Result<(Process, stack::Stack)> {
    space.reserve_own_areas()?;
    let (inherited_mask, ignored) = space.platform.inherited_signals();
    let mut guard = Guard::new(&mut space.platform, &boot.launch, files)?;
    let gate = guard.gate();
    let (found, name, mask) = match &boot.launch.program {
        Program::Named(name) => {
            let search_path = boot
                .environment
                .iter()
                .find_map(|entry| entry.strip_prefix(b"PATH="));
            (
                Executable::search(
                    &mut space.platform,
                    gate,
                    name,
                    search_path,
                    &boot.arguments,
                ),
                name,
                inherited_mask,
            )
        }
        Program::Executed(Handover {
            fd,
            path,
            signal_mask,
            ..
        }) => {
            let platform = &mut space.platform;
            let source = gate.source(platform, guard.program(), *fd);
            let opened = source.map_err(Failure::from).and_then(|source| {
                Executable::from_source(platform, gate, source, boot.arguments.clone())
            });
            (
                opened.map(|executable| (executable, path.clone())),
                path,
                *signal_mask,
            )
        }
    };
    let refuse = |failure: Failure| failure.into_stop(name);
    let (executable, path) = found.map_err(refuse)?;
    if boot.launch.inherited().is_none() {
        guard.started(&mut space.platform, &path, &executable.pinned_path())?;
    }
    let own_file = file::name(&mut space.platform, executable.program.source.fd)
        .unwrap_or_else(|| path.clone());

    code.hardening.reserve(space)?;
    let mut biases = [0; 2];
    let mut entry = 0;
    for (elf, bias) in [&executable.program]
        .into_iter()
        .chain(&executable.interpreter)
        .zip(&mut biases)
    {
        *bias = map(space, code, console, elf).map_err(refuse)?;
        // A manifest pins the plan's modules, and the trial that renews it runs other programs.
        if matches!(boot.launch.program, Program::Named(_)) && boot.launch.trial.is_none() {
            code.hardening.check_program(&own_file)?;
        }
        entry = elf.entry.wrapping_add(*bias);
        file::close(&mut space.platform, elf.source.fd);
    }
    if executable.interpreter.is_some() {
        code.load_ahead(space, entry)?;
    }
    let mut contents = Contents {
        executable: &executable,
        path: &path,
        environment: &boot.environment,
        linux_auxv: &boot.auxv,
        program_bias: biases[0],
        interpreter_bias: biases[1],
        random: [0; 16],
    };
    random.fill_bytes(&mut contents.random);
    let stack = stack::build(space, &contents).map_err(|error| refuse(error.into()))?;

    let platform = &mut space.platform;
    let name = thread::name(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
    own::call(
        platform,
        Sysno::prctl,
        &mut [Own::Int(PR_SET_NAME.into()), Own::In(&name)],
        0,
    )?;
    let pid = own::simple(platform, Sysno::getpid, [])?;
    let pid = recorder.map_or(pid, |recorder| recorder.shown_id(pid));
    let thread = Thread::new(
        pid,
        Cpu::new(stack.pointer),
        Position::Original(entry),
        mask,
        name,
    );
    let threads = Threads::new(
        Identity::new(pid, own_file),
        thread,
        Signals::new(platform, ignored),
    );
    let mut process = Process::new(threads, Descriptors::inherited(platform), guard);
    process.is_first = true;
    if let Program::Executed(handover) = &boot.launch.program {
        process.is_first = handover.is_first;
        process.threads.has_landlock = handover.has_landlock;
        process.threads.current().seccomp = Seccomp::inherited(&handover.filters)?;
    }
    Ok((process, stack))
}
