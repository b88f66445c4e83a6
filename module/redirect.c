// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds what Linux does not export, and redirects its functions for good.

#include <asm/ibt.h>
#include <asm/nops.h>
#include <asm/text-patching.h>
#include <linux/kprobes.h>

#include "parts.h"

void *__init find(const char *name) {
    static void *(*look_up)(const char *name)__initdata;
    void *address;

    if (!look_up) {
        // It is never armed, and only has its place worked out.
        struct kprobe probe = {.symbol_name = "kallsyms_lookup_name",
                               .flags = KPROBE_FLAG_DISABLED};

        if (register_kprobe(&probe))
            panic("pageblind: this kernel has no kprobes");
        look_up = (void *)probe.addr;
        unregister_kprobe(&probe);
    }
    address = look_up(name);
    if (!address)
        panic("pageblind: this kernel has no %s", name);
    return address;
}

// Unless `original` is null, it points to a pointer, which is first set to the function's rest. The
// jump must then find the place that a function keeps for a tracer.
void __init redirect(const char *name, void *replacement, void *original) {
    typeof(&text_poke_bp) poke = find("text_poke_bp");
    struct mutex *text_lock = find("text_mutex");
    u8 *place = find(name), jump[JMP32_INSN_SIZE];

    if (is_endbr(*(u32 *)place))
        place += ENDBR_INSN_SIZE;
    if (original && memcmp(place, (u8[]){BYTES_NOP5}, sizeof(jump)))
        panic("pageblind: %s cannot be redirected", name);
    if (original)
        *(void **)original = place + sizeof(jump);
    __text_gen_insn(jump, JMP32_INSN_OPCODE, place, replacement, sizeof(jump));
    guard(mutex)(text_lock);
    poke(place, jump, sizeof(jump), NULL);
}
