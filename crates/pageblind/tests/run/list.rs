//! The program and server tests, which run on both platforms, and on `kernel` in the simulator.
//!
//! Tests start in the order of their names, so `process` has filled the cache for `kernel`.

/// `except` gives the cause for which a test cannot run on `kernel`. `slow` is slow only there.
macro_rules! list {
    ($($file:ident { $($(#[$need:meta])? $name:ident $($mark:ident $($cause:literal)?)?,)* })*) => {
        mod in_process {$(
            mod $file {$(
                #[test]
                $(#[$need])?
                fn $name() {
                    crate::$file::$name();
                }
            )*}
        )*}
        mod on_kernel {$(
            mod $file {$(
                on_kernel!($(#[$need])? use_kernel $file $name $($mark $($cause)?)?);
            )*}
        )*}
        mod on_snp {$(
            mod $file {$(
                on_kernel!(#[ignore = "slow"] use_simulator $file $name $($mark $($cause)?)?);
            )*}
        )*}
    };
}

macro_rules! on_kernel {
    ($(#[$need:meta])? $choose:ident $file:ident $name:ident except $cause:literal) => {};
    ($(#[$need:meta])? $choose:ident $file:ident $name:ident slow) => {
        on_kernel!(#[ignore = "slow"] $choose $file $name);
    };
    ($(#[$need:meta])? $choose:ident $file:ident $name:ident) => {
        #[test]
        $(#[$need])?
        fn $name() {
            crate::support::platform::$choose();
            crate::$file::$name();
        }
    };
}

list! {
    programs {
        gzip,
        bzip2,
        xz,
        sha256sum,
        grep,
        sqlite3,
        djpeg,
        openssl_dgst,
        openssl_enc,
        perl,
        python3,
        static_busybox,
        exceptions_across_a_library,
        readers_of_return_addresses,
        a_rust_panic_unwinds,
        longjmp_needs_no_translation,
        address_sanitizer,
        thread_sanitizer,
        strict_gives_the_same_output,
        failures_pass_through,
        each_kind_of_executable,
        code_that_the_rewriter_missed_is_translated_and_counted,
        data_beside_generated_code_costs_no_translation_for_each_write,
        a_new_library_leaves_generated_code_translated,
        a_new_library_costs_only_the_code_that_shares_its_entries,
        only_generated_code_that_changed_is_translated_again,
        the_usual_clocks_need_no_stop,
    }
    runtimes {
        bash_runs_pipelines_subshells_and_traps,
        make_drives_gcc,
        gpg_signs_and_verifies,
        git_commits_packs_and_clones,
        sort_uses_threads,
        two_sqlite_writers_share_a_log,
        python_runs_numpy_in_threads_and_starts_programs,
        a_static_go_server_collects_garbage_and_recovers,
        node_compiles_a_hot_loop,
        erlang_compiles_through_a_second_view,
        luajit_patches_its_traces slow,
        sbcl_gets_its_addresses_and_compiles slow,
        a_quick_part_of_cpythons_suite_passes,
    }
    scenes {
        signals_are_exact,
        threads_are_exact,
        processes_are_exact,
        replies_are_exact,
        #[cfg_attr(not(linux_6_15), ignore = "needs Linux 6.15, to compare with")]
        futexes_are_exact,
        transfers_are_exact,
        #[cfg_attr(not(linux_6_15), ignore = "needs Linux 6.15, to compare with")]
        bad_arguments_get_linuxs_errors,
        #[cfg_attr(not(linux_6_15), ignore = "needs Linux 6.15, to compare with")]
        regions_are_exact,
        #[cfg_attr(not(linux_6_15), ignore = "needs Linux 6.15, to compare with")]
        plain_regions_are_exact,
        #[cfg_attr(not(all(linux_6_15, landlock_scopes)), ignore = "needs Linux 6.15 with Landlock")]
        sandboxes_are_exact,
        rare_instructions_are_exact,
        an_unsupported_instruction_is_named_with_its_place,
        mappings_follow_their_files,
        plain_mappings_follow_their_files,
        mappings_run_out_with_an_error,
        all_is_exact_with_the_shield_alone,
        processes_need_no_userfaultfd
            except "only `process` uses userfaultfd",
        #[cfg_attr(not(root), ignore = "needs root, to give that up")]
        processes_need_no_root,
        signals_for_pageblind_end_the_program_and_leave_nothing,
        children_stay_defended
            except "it reads the frames that Linux shows",
    }
    servers {
        nginx_serves_https_and_reloads,
        lighttpd_serves_files,
        redis_saves_under_load,
        memcached_serves_from_four_threads,
        an_idle_server_uses_no_cpu
            except "proxies wake once a second; `vm::an_idle_vm_sleeps` stands in",
    }
    services {
        postgres_keeps_its_books_under_pgbench slow,
        mariadb_writes_and_reads_with_aio slow,
        php_workers_share_what_their_jit_makes slow,
        sshd_takes_a_login_in_its_sandbox slow,
        java_lists_its_network_interfaces slow,
    }
    cores {
        no_write_or_wake_up_is_lost_while_pages_move,
        nor_under_the_other_defences,
        a_thread_that_spins_gives_way,
        so_does_one_that_naps,
        #[cfg_attr(not(several_cpus), ignore = "needs two CPUs")]
        threads_get_as_many_cores_as_are_allowed,
        a_thread_has_its_own_settings_name_and_clock,
    }
    crashes {
        each_crash_has_its_native_signal_and_no_core,
        a_crash_still_writes_stats,
    }
    memory {
        random_memory_calls_leave_the_same_bytes,
        a_large_program_keeps_its_bytes,
        misuse_gets_the_same_errors,
        untouched_allocations_cost_nothing
            except "it asks Linux how much is backed",
        pin_backs_memory_at_once_or_refuses_it
            except "it asks Linux how much is backed",
        outgrowing_the_hot_tier_is_said_once_and_counted,
        thrashing_gets_one_hint
            except "it ends before the first reading, which comes after 500,000 instructions",
        pages_change_frames_and_keep_their_addresses
            except "it reads the frames that Linux shows",
        a_seed_fixes_randomness_and_nothing_else_does,
    }
    starting {
        scripts_run_as_they_do_natively,
        path_lookup_passes_over_what_cannot_run,
        arguments_and_environment_pass_untouched,
        descriptors_and_signal_dispositions_pass_untouched,
        the_program_may_close_and_take_any_descriptor,
        an_unknown_call_is_named_once,
        no_line_of_ours_goes_into_the_programs_own_file,
        stats_have_their_documented_fields,
    }
    table {
        each_entry_agrees_with_linux,
    }
}
