// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the module's files offer each other.

#include <linux/module.h>
// It needs that one.
#include <asm/sev.h>

// crates/abi/src/vm/vmpl.rs describes its calls.
#define PROTOCOL 0x80007062

struct words {
    u64 rcx, rdx, r8;
};
void prepare_calls(void);
// Gives the status.
u32 call_monitor(u32 number, struct words *words);

int offer_enclaves(void);
void record_audits(void);
void seal(void);

struct span {
    u64 start, end;
};
void *describe_kernel(void);

// For the module's start alone. Each panics if the kernel lacks the name, since to go on without
// would leave out a protection.
void *find(const char *name);
void redirect(const char *name, void *replacement, void *original);
