// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Has the monitor seal this kernel, and asks it for each later change of code. The monitor needs
// none of this: it only keeps Linux from tripping over the seal.

#include <linux/module.h>
#include <linux/verification.h>
#include <linux/vmalloc.h>

#include "parts.h"

enum { WANTS_SEAL = 16, SEAL, ADMIT, PATCH, RELEASE, CHECK, FORGET };

#define FIRST_REFUSAL 0x80002000
#define NOT_CODE (FIRST_REFUSAL + 6)
static const char *const refusals[] = {
    "its memory is not fit for code", "no trusted key has signed it",
    "its form is not known",          "its code is not what its file gives",
    "there is no room to check it",   "no table lists it",
    "it is not in approved code",     "a page is both writable and executable",
};

static const char *reason(u32 status) {
    status -= FIRST_REFUSAL;
    return status < ARRAY_SIZE(refusals) ? refusals[status] : "the request is wrong";
}

// The start of what Linux keeps to itself.
struct load_info {
    const char *name;
    struct module *module;
    void *file;
    unsigned long length;
};

// Its address is its ticket.
struct load {
    struct list_head list;
    struct task_struct *task;
    // While Linux may still patch it by itself.
    struct module *unchecked;
};

// Linux's lock on code guards these too.
static bool is_sealed;
static LIST_HEAD(loads);
static struct mutex *text_lock;

static int (*linux_load_module)(struct load_info *info, const char __user *options, int flags);
static typeof(&verify_pkcs7_signature) linux_verify;
static void *(*linux_poke)(void *copy, void *address, const void *bytes, size_t length);
static void (*linux_free)(void *address);
static struct vm_struct *(*find_area)(const void *address);

// Linux parses nothing of a module before the monitor has found it signed.
static int load_module(struct load_info *info, const char __user *options, int flags) {
    struct load load = {.task = current};
    struct words words = {(u64)&load, (u64)info->file, (u64)info->file + info->length};
    u32 status = call_monitor(CHECK, &words);
    int error;

    if (status) {
        pr_err("pageblind: the monitor refuses a module: %s\n", reason(status));
        // So that it only frees the file.
        info->length = 0;
        linux_load_module(info, options, flags);
        return -EKEYREJECTED;
    }
    scoped_guard(mutex, text_lock) list_add(&load.list, &loads);
    error = linux_load_module(info, options, flags);
    scoped_guard(mutex, text_lock) list_del(&load.list);
    if (error)
        call_monitor(FORGET, &(struct words){(u64)&load});
    return error;
}

// The monitor's check stands for Linux's own, which would cost as much again.
static int verify(const void *data, size_t length, const void *signature, size_t signature_length,
                  struct key *keys, enum key_being_used_for use, void *view, void *context) {
    if (use == VERIFYING_MODULE_SIGNATURE)
        return 0;
    return linux_verify(data, length, signature, signature_length, keys, use, view, context);
}

static struct load *own_load(void) {
    struct load *load;

    list_for_each_entry(load, &loads, list) {
        if (load->task == current)
            return load;
    }
    return NULL;
}

static int before_others(struct notifier_block *block, unsigned long state, void *module) {
    guard(mutex)(text_lock);
    if (own_load())
        own_load()->unchecked = state == MODULE_STATE_COMING ? module : NULL;
    return NOTIFY_DONE;
}

static u32 admit(struct module *module, struct load *load) {
    struct {
        u64 ticket, parts[7], per_cpu;
    } placement = {.ticket = (u64)load, .per_cpu = (u64)module->percpu};

    static_assert(MOD_MEM_NUM_TYPES == ARRAY_SIZE(placement.parts));
    for_each_mod_mem_type(type) placement.parts[type] = (u64)module->mem[type].base;
    load->unchecked = NULL;
    return call_monitor(ADMIT, &(struct words){(u64)&placement});
}

// The others have set its static keys and calls by now, so one request covers those too.
static int after_others(struct notifier_block *block, unsigned long state, void *data) {
    struct module *module = data;
    u32 status = SVSM_ERR_INVALID_REQUEST;

    if (state != MODULE_STATE_COMING)
        return NOTIFY_DONE;
    guard(mutex)(text_lock);
    if (own_load())
        status = admit(module, own_load());
    if (status)
        pr_err("pageblind: the monitor refuses the module %s: %s\n", module->name, reason(status));
    return notifier_from_errno(status ? -EKEYREJECTED : 0);
}

static bool is_unchecked(void *address) {
    struct load *load;

    list_for_each_entry(load, &loads, list) {
        if (load->unchecked && within_module((unsigned long)address, load->unchecked))
            return true;
    }
    return !is_sealed;
}

// Its callers hold the lock, and expect no failure.
static void *poke(void *copy, void *address, const void *bytes, size_t length) {
    struct words words = {.rcx = (u64)address, .r8 = length};
    u32 status;

    memcpy(&words.rdx, bytes, min(length, sizeof(words.rdx)));
    status = is_unchecked(address) ? NOT_CODE : call_monitor(PATCH, &words);
    if (status == NOT_CODE)
        return linux_poke(copy, address, bytes, length);
    if (status)
        pr_err_ratelimited("pageblind: the monitor refuses a patch at %pS: %s\n", address,
                           reason(status));
    return address;
}

static void free_code(void *address) {
    struct vm_struct *area = address ? find_area(address) : NULL;
    unsigned int level;

    if (area && !(pte_flags(*lookup_address((u64)address, &level)) & _PAGE_NX)) {
        struct words words = {(u64)address, (u64)address + get_vm_area_size(area)};

        WARN_ON(call_monitor(RELEASE, &words));
    }
    linux_free(address);
}

static int refuse(void) {
    return -EPERM;
}

// Both `false` and a null pointer.
static long give_nothing(void) {
    return 0;
}

// Each would make or run code that no key has signed.
static void __init take_features_away(void) {
    *(int *)find("bpf_jit_enable") = 0;
    redirect("bpf_prog_pack_alloc", give_nothing, NULL);
    redirect("register_kprobe", refuse, NULL);
    redirect("ftrace_startup", refuse, NULL);
    redirect("function_trace_init", refuse, NULL);
    if (IS_ENABLED(CONFIG_KEXEC_CORE))
        redirect("kexec_load_permitted", give_nothing, NULL);
    if (IS_ENABLED(CONFIG_HIBERNATION))
        redirect("hibernation_available", give_nothing, NULL);
}

void __init seal(void) {
    static struct notifier_block first = {before_others, .priority = INT_MAX};
    static struct notifier_block last = {after_others, .priority = INT_MIN};
    struct words words = {};
    u32 status;

    if (call_monitor(WANTS_SEAL, &words))
        return;
    // The monitor would know nothing of their tables.
    if (!list_is_singular(find("modules")))
        panic("pageblind: its module must be the first");
    // Or Linux would do it when a second CPU comes.
    if (num_possible_cpus() > 1)
        ((typeof(&alternatives_enable_smp))find("alternatives_enable_smp"))();
    words.rcx = (u64)describe_kernel();
    text_lock = find("text_mutex");
    find_area = find("find_vm_area");
    take_features_away();
    redirect("load_module", load_module, &linux_load_module);
    redirect("verify_pkcs7_signature", verify, &linux_verify);
    redirect("execmem_free", free_code, &linux_free);
    redirect("__text_poke", poke, &linux_poke);
    register_module_notifier(&first);
    register_module_notifier(&last);
    guard(mutex)(text_lock);
    status = call_monitor(SEAL, &words);
    if (status)
        panic("pageblind: the monitor cannot seal this kernel: %s", reason(status));
    is_sealed = true;
    pr_info("pageblind: the monitor has sealed this kernel's code\n");
}
