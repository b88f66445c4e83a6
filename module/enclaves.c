// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Lends CPUs and pages to pageblind's kernel at VMPL0, by /dev/pageblind. That kernel trusts none
// of this.

#include <linux/cpu.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/uaccess.h>

#include "parts.h"

#define CHUNK_PAGES 64
#define UNCHANGED 0x80001010
#define BLOCK_ORDER 9
#define BLOCK_PAGES (1 << BLOCK_ORDER)
#define WAS_MEMORY 1
// What Linux keeps for itself. Its OOM killer would not know whom to blame for a loan.
#define KEPT_PAGES (SZ_64M / PAGE_SIZE)

enum { RUN, LEND, TAKE_BACK, END, RECORD, GROW, BEGIN };
enum { WISH_HALT = 1, WISH_WAKE_RELAY = 2, WISH_LEND = 4, WISH_TAKE_BACK = 8, WISH_GROW = 16 };

struct turn {
    u64 region, wishes, pokes;
};
#define TAKE_TURN _IOWR('p', 1, struct turn)

// A page for lists of pages.
static u64 *list;
static DEFINE_MUTEX(list_lock);

static void free_listed(int count) {
    for (int index = 0; index < count; index++)
        __free_page(pfn_to_page(PHYS_PFN(list[index])));
}

// For BEGIN and GROW. Linux must not touch the pages until the monitor lists them.
static int lend_block(u32 call, struct words *words) {
    gfp_t flags = GFP_KERNEL_ACCOUNT | __GFP_NOWARN;
    struct page *large;
    u32 status;

    guard(mutex)(&list_lock);
    if (si_mem_available() < KEPT_PAGES)
        return -ENOMEM;
    large = alloc_pages(flags | __GFP_NORETRY, BLOCK_ORDER);
    if (large)
        split_page(large, BLOCK_ORDER);
    for (int index = 0; index < BLOCK_PAGES; index++) {
        struct page *page = large ? large + index : alloc_page(flags | __GFP_RETRY_MAYFAIL);

        if (!page) {
            free_listed(index);
            return -ENOMEM;
        }
        list[index] = PFN_PHYS(page_to_pfn(page));
    }
    words->rcx = __pa(list);
    status = call_monitor(call, words);
    if (!status)
        return 0;
    free_listed(BLOCK_PAGES);
    return status == SVSM_ERR_BUSY ? -EBUSY : -EIO;
}

// The pages stay pinned until the monitor lists them.
static int lend_chunk(u64 shift, u64 region, u64 chunk) {
    struct words words = {chunk, __pa(list), shift};
    struct page *pages[CHUNK_PAGES];
    u32 status = SVSM_ERR_INVALID_ADDRESS;
    int count = pin_user_pages_fast(region + chunk, CHUNK_PAGES, FOLL_WRITE | FOLL_LONGTERM, pages);

    if (count < 0)
        return count;
    if (count == CHUNK_PAGES) {
        guard(mutex)(&list_lock);
        for (int index = 0; index < count; index++)
            list[index] = PFN_PHYS(page_to_pfn(pages[index]));
        status = call_monitor(LEND, &words);
    }
    if (status)
        unpin_user_pages(pages, count);
    // Another CPU may have been first.
    return status && status != UNCHANGED ? -ENOMEM : 0;
}

static int take_back(void) {
    guard(mutex)(&list_lock);
    for (;;) {
        struct words words = {__pa(list)};

        if (call_monitor(TAKE_BACK, &words))
            return -ENODEV;
        if (!words.rcx)
            return 0;
        for (u64 index = 0; index < words.rcx; index++) {
            struct page *page = pfn_to_page(PHYS_PFN(list[index]));

            if (list[index] & WAS_MEMORY)
                __free_page(page);
            else
                unpin_user_page(page);
        }
        cond_resched();
    }
}

// Returns once the kernel has a wish for the caller.
static long take_turn(struct file *file, unsigned int command, unsigned long argument) {
    struct turn __user *callers = (void __user *)argument;
    u64 shift = (u64)file->private_data;
    struct turn turn;

    if (command != TAKE_TURN)
        return -ENOTTY;
    if (copy_from_user(&turn, callers, sizeof(turn)))
        return -EFAULT;
    while (!signal_pending(current)) {
        struct words words = {.r8 = shift};
        int error = call_monitor(RUN, &words) ? -EIO : 0;

        if (!error && words.rcx & WISH_TAKE_BACK)
            error = take_back();
        // The kernel sees for itself when it gets none.
        if (!error && words.rcx & WISH_GROW)
            lend_block(GROW, &(struct words){.r8 = shift});
        if (!error && words.rcx & WISH_LEND)
            error = lend_chunk(shift, turn.region, words.r8);
        if (error)
            return error;
        if (words.rcx & (WISH_HALT | WISH_WAKE_RELAY) || words.rdx) {
            turn.wishes = words.rcx;
            turn.pokes = words.rdx;
            return copy_to_user(callers, &turn, sizeof(turn)) ? -EFAULT : 0;
        }
        cond_resched();
    }
    return -EINTR;
}

static int begin_shift(struct inode *inode, struct file *file) {
    struct words words = {};
    int error = lend_block(BEGIN, &words);

    if (error)
        return error;
    file->private_data = (void *)words.rcx;
    // A task of the kernel's waits on its CPU, and can go on nowhere else.
    cpu_hotplug_disable();
    return 0;
}

static int end_shift(struct inode *inode, struct file *file) {
    struct words words = {.r8 = (u64)file->private_data};

    WARN_ON(call_monitor(END, &words) || take_back());
    cpu_hotplug_enable();
    return 0;
}

static const struct file_operations operations = {
    .owner = THIS_MODULE,
    .open = begin_shift,
    .release = end_shift,
    .unlocked_ioctl = take_turn,
};

static struct miscdevice device = {
    .minor = MISC_DYNAMIC_MINOR,
    .name = "pageblind",
    .fops = &operations,
};

int __init offer_enclaves(void) {
    int error;

    list = (u64 *)get_zeroed_page(GFP_KERNEL);
    // Any other SVSM refuses the protocol.
    error = list ? take_back() ?: misc_register(&device) : -ENOMEM;
    if (error)
        free_page((unsigned long)list);
    return error;
}
