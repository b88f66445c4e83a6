//! Message queues, semaphores and shared memory.

use super::{
    Arg::*, Blocks::*, Call, Content::*, Len, Len::*, Reply::*, Sysno as S, call, command,
};

// From `<linux/ipc.h>`, `<linux/msg.h>`, `<linux/sem.h>` and `<linux/shm.h>`.
pub const IPC_PRIVATE: u32 = 0;
pub const IPC_CREAT: u32 = 0o1000;
pub const IPC_RMID: u32 = 0;
const IPC_SET: u32 = 1;
pub const IPC_STAT: u32 = 2;
pub const IPC_INFO: u32 = 3;
const MSG_STAT: u32 = 11;
const MSG_INFO: u32 = 12;
const MSG_STAT_ANY: u32 = 13;
pub const MSG_EXCEPT: u32 = 0o2_0000;
pub const MSG_COPY: u32 = 0o4_0000;
const GETPID: u32 = 11;
const GETVAL: u32 = 12;
pub const GETALL: u32 = 13;
const GETNCNT: u32 = 14;
const GETZCNT: u32 = 15;
const SETVAL: u32 = 16;
pub const SETALL: u32 = 17;
const SEM_STAT: u32 = 18;
const SEM_INFO: u32 = 19;
pub const SEM_STAT_ANY: u32 = 20;
const SHM_LOCK: u32 = 11;
const SHM_UNLOCK: u32 = 12;
const SHM_STAT: u32 = 13;
pub const SHM_INFO: u32 = 14;
pub const SHM_STAT_ANY: u32 = 15;
pub const SHM_HUGETLB: u32 = 0o4000;
pub const SHM_RDONLY: u32 = 0o1_0000;
pub const SHM_RND: u32 = 0o2_0000;
pub const SHM_REMAP: u32 = 0o4_0000;
pub const SHM_EXEC: u32 = 0o10_0000;

const QUEUE: Len = Fixed(120);
const SET: Len = Fixed(104);
const SEGMENT: Len = Fixed(112);

macro_rules! control {
    (semctl $name:ident, [$($arg:expr)?], $reply:expr) => {
        command!(semctl[2] self::$name, &[Int, Int, Int, $($arg)?], $reply)
    };
    ($call:ident $name:ident, [$($arg:expr)?], $reply:expr) => {
        command!($call[1] self::$name, &[Int, Int, $($arg)?], $reply)
    };
}

#[rustfmt::skip]
pub(super) const CALLS: &[Call] = &[
    call(S::mq_open, &[Text, Int, Int, In(Fixed(64))], NewFd),
    call(S::mq_unlink, &[Text], Zero),
    call(S::mq_timedsend, &[Fd, In(Bytes(2)), Int, Int, In(Fixed(16))], Zero).blocks(Maybe),
    call(S::mq_timedreceive, &[Fd, Filled(Bytes(2), Opaque), Int, Out(Fixed(4)), In(Fixed(16))], Count).blocks(Maybe),
    call(S::mq_getsetattr, &[Fd, In(Fixed(64)), Out(Fixed(64))], Zero),
    call(S::mq_notify, &[Fd, Notice], Zero),

    call(S::msgget, &[Int, Int], Small),
    call(S::msgsnd, &[Int, SendQueued, Int, Int], Zero).blocks(Maybe),
    call(S::msgrcv, &[Int, ReceiveQueued, Int, Int, Int], Count).blocks(Maybe),
    control!(msgctl IPC_RMID, [], Zero),
    control!(msgctl IPC_SET, [In(QUEUE)], Zero),
    control!(msgctl IPC_STAT, [Out(QUEUE)], Zero),
    control!(msgctl IPC_INFO, [Out(Fixed(32))], Small),
    control!(msgctl MSG_INFO, [Out(Fixed(32))], Small),
    control!(msgctl MSG_STAT, [Out(QUEUE)], Small),
    control!(msgctl MSG_STAT_ANY, [Out(QUEUE)], Small),

    call(S::semget, &[Int, Int, Int], Small),
    call(S::semop, &[Int, In(Items(2, 6)), Int], Zero).blocks(Maybe),
    call(S::semtimedop, &[Int, In(Items(2, 6)), Int, In(Fixed(16))], Zero).blocks(Maybe),
    control!(semctl IPC_RMID, [], Zero),
    control!(semctl IPC_SET, [In(SET)], Zero),
    control!(semctl IPC_STAT, [Out(SET)], Zero),
    control!(semctl IPC_INFO, [Out(Fixed(40))], Small),
    control!(semctl SEM_INFO, [Out(Fixed(40))], Small),
    control!(semctl SEM_STAT, [Out(SET)], Small),
    control!(semctl SEM_STAT_ANY, [Out(SET)], Small),
    control!(semctl GETPID, [], Small),
    control!(semctl GETVAL, [], Small),
    control!(semctl GETALL, [ReceiveSemaphores], Zero),
    control!(semctl GETNCNT, [], Small),
    control!(semctl GETZCNT, [], Small),
    control!(semctl SETVAL, [Int], Zero),
    control!(semctl SETALL, [SendSemaphores], Zero),

    call(S::shmget, &[Int, Int, Int], Small),
    control!(shmctl IPC_RMID, [], Zero),
    control!(shmctl IPC_SET, [In(SEGMENT)], Zero),
    control!(shmctl IPC_STAT, [Out(SEGMENT)], Zero),
    control!(shmctl IPC_INFO, [Out(Fixed(72))], Small),
    control!(shmctl SHM_INFO, [Out(Fixed(48))], Small),
    control!(shmctl SHM_STAT, [Out(SEGMENT)], Small),
    control!(shmctl SHM_STAT_ANY, [Out(SEGMENT)], Small),
    control!(shmctl SHM_LOCK, [], Zero),
    control!(shmctl SHM_UNLOCK, [], Zero),
];
