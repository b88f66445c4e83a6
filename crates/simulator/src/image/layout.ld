/* It runs where it is loaded: from `layout::MEMORY` to the launch. */
ENTRY(first_cpu)
PHDRS {
    note PT_NOTE;
    all PT_LOAD;
}
SECTIONS {
    . = 0x70000000;
    .note.pvh : { KEEP(*(.note.pvh)) } :all :note
    .text : { *(.text .text.*) } :all
    .data : { *(.rodata .rodata.* .data .data.* .got .got.*) }
    .bss : { *(.bss .bss.*) }
    ASSERT(. <= 0x73000000, "the image reaches into the launch")
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .note.*) }
}
