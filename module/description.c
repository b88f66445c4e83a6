// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Tells the monitor what it must know of this kernel. crates/integrity/src/description.rs has the
// fields' meanings.

#include <asm/paravirt_types.h>
#include <crypto/public_key.h>
#include <keys/asymmetric-type.h>
#include <linux/assoc_array.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/static_call.h>

#include "parts.h"

static struct {
    struct span module_area, per_cpu_area;
    struct span exports[2], static_keys[2], static_calls[2], trampolines, operations, keys[8];
    u64 padding, return_thunk, plain_return;
    u64 keeps_retpolines, fences_branches, drops_locks;
    u8 features[128];
} kernel __initdata;

static struct span __init between(const char *start, const char *end) {
    return (struct span){(u64)find(start), (u64)find(end)};
}

#define SPAN(first, count) ((struct span){(u64)(first), (u64)((first) + (count))})

static int __init add_key(const void *key, void *count) {
    const struct public_key *public = asymmetric_key_public_key(key);
    size_t *next = count;

    if (*next < ARRAY_SIZE(kernel.keys))
        kernel.keys[(*next)++] = SPAN(public->key, public->keylen);
    return 0;
}

void *__init describe_kernel(void) {
    typeof(&assoc_array_iterate) for_each = find("assoc_array_iterate");
    struct key *keyring = *(struct key **)find("builtin_trusted_keys");
    u64 per_cpu_end = (u64)find("__per_cpu_end");
    struct module *own = THIS_MODULE;
    size_t keys = 0;

    kernel.module_area = (struct span){MODULES_VADDR, MODULES_END};
    kernel.per_cpu_area =
        (struct span){per_cpu_end, PAGE_ALIGN(per_cpu_end + PERCPU_MODULE_RESERVE)};
    kernel.exports[0] = between("__start___ksymtab", "__stop___ksymtab");
    kernel.exports[1] = between("__start___ksymtab_gpl", "__stop___ksymtab_gpl");
    kernel.static_keys[0] = between("__start___jump_table", "__stop___jump_table");
    kernel.static_keys[1] = SPAN(own->jump_entries, own->num_jump_entries);
    kernel.static_calls[0] = between("__start_static_call_sites", "__stop_static_call_sites");
    kernel.static_calls[1] = SPAN(own->static_call_sites, own->num_static_call_sites);
    kernel.trampolines = between("__static_call_text_start", "__static_call_text_end");
    kernel.operations = SPAN(&pv_ops, 1);
    for_each(&keyring->keys, add_key, &keys);

    kernel.padding = IS_ENABLED(CONFIG_CALL_PADDING) ? CONFIG_FUNCTION_PADDING_BYTES : 0;
    if (boot_cpu_has(X86_FEATURE_RETHUNK))
        kernel.return_thunk = *(u64 *)find("x86_return_thunk");
    kernel.plain_return = (u64)find("__static_call_return");
    kernel.fences_branches = boot_cpu_has(X86_FEATURE_RETPOLINE_LFENCE);
    kernel.keeps_retpolines = boot_cpu_has(X86_FEATURE_RETPOLINE) && !kernel.fences_branches;
    kernel.drops_locks = *(bool *)find("uniproc_patched");
    static_assert(sizeof(boot_cpu_data.x86_capability) <= sizeof(kernel.features));
    memcpy(kernel.features, boot_cpu_data.x86_capability, sizeof(boot_cpu_data.x86_capability));
    return &kernel;
}
