//! The program and server tests, which run on both platforms.
//!
//! Tests start in the order of their names, so `process` has filled the cache for `kernel`.

/// `except` gives the cause for which a test cannot run on `kernel`. A `slow` one runs there with
/// `scripts/test -- --include-ignored on_kernel`.
macro_rules! list {
    ($($file:ident { $($name:ident $($mark:ident $($cause:literal)?)?,)* })*) => {
        mod in_process {$(
            mod $file {$(
                #[test]
                fn $name() {
                    crate::$file::$name();
                }
            )*}
        )*}
        mod on_kernel {$(
            mod $file {$(
                on_kernel!($file $name $($mark $($cause)?)?);
            )*}
        )*}
    };
}

macro_rules! on_kernel {
    ($file:ident $name:ident except $cause:literal) => {};
    ($file:ident $name:ident slow) => {
        on_kernel!($file $name #[ignore = "slow under emulation"]);
    };
    ($file:ident $name:ident $(#[$attribute:meta])?) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            crate::support::platform::use_kernel();
            crate::$file::$name();
        }
    };
}

list! {
    programs {
        gzip slow,
        bzip2 slow,
        xz slow,
        sha256sum slow,
        grep slow,
        sqlite3,
        djpeg,
        openssl_dgst slow,
        openssl_enc slow,
        perl slow,
        python3,
        static_busybox,
        exceptions_across_a_library slow,
        strict_gives_the_same_output slow,
        failures_pass_through,
        each_kind_of_executable slow,
        code_that_the_rewriter_missed_is_translated_and_counted slow,
    }
    runtimes {
        bash_runs_pipelines_subshells_and_traps,
        make_drives_gcc slow,
        gpg_signs_and_verifies slow,
        git_commits_packs_and_clones slow,
        sort_uses_threads slow,
        two_sqlite_writers_share_a_log slow,
        python_runs_numpy_in_threads_and_starts_programs slow,
        a_static_go_server_collects_garbage_and_recovers slow,
        node_compiles_a_hot_loop slow,
        erlang_compiles_through_a_second_view slow,
        a_quick_part_of_cpythons_suite_passes slow,
    }
    scenes {
        signals_are_exact,
        threads_are_exact slow,
        processes_are_exact,
        replies_are_exact,
        mappings_follow_their_files,
        plain_mappings_follow_their_files slow,
        mappings_run_out_with_an_error slow,
        all_is_exact_with_the_shield_alone slow,
        processes_need_no_userfaultfd
            except "only `process` uses userfaultfd",
        processes_need_no_root slow,
        signals_for_pageblind_end_the_program_and_leave_nothing slow,
        children_stay_defended
            except "it reads the frames that Linux shows",
    }
    servers {
        nginx_serves_https_and_reloads,
        lighttpd_serves_files slow,
        redis_saves_under_load,
        memcached_serves_from_four_threads slow,
        an_idle_server_uses_no_cpu
            except "proxies wake once a second; `vm::an_idle_vm_sleeps` stands in",
    }
    crashes {
        each_crash_has_its_native_signal_and_no_core slow,
        a_crash_still_writes_stats,
    }
    memory {
        random_memory_calls_leave_the_same_bytes slow,
        misuse_gets_the_same_errors,
        untouched_allocations_cost_nothing
            except "it asks Linux how much is backed",
        pin_backs_memory_at_once_or_refuses_it
            except "it asks Linux how much is backed",
        outgrowing_the_hot_tier_is_said_once_and_counted slow,
        thrashing_gets_one_hint
            except "it ends before the first reading, which comes after 500,000 instructions",
        pages_change_frames_and_keep_their_addresses
            except "it reads the frames that Linux shows",
        a_seed_fixes_randomness_and_nothing_else_does slow,
    }
    starting {
        scripts_run_as_they_do_natively,
        path_lookup_passes_over_what_cannot_run,
        arguments_and_environment_pass_untouched,
        descriptors_and_signal_dispositions_pass_untouched,
        the_program_may_close_and_take_any_descriptor slow,
        an_unknown_call_is_named_once slow,
        no_line_of_ours_goes_into_the_programs_own_file slow,
        stats_have_their_documented_fields,
    }
    table {
        each_entry_agrees_with_linux,
    }
}
