//! What both ends of a relayed mount know of FUSE messages.

/// The most that one message reads or writes: what a local socket takes whole without privilege.
pub const DATA_BYTES_MAX: u32 = 128 << 10;

/// The longest message.
pub const MESSAGE_BYTES_MAX: usize = DATA_BYTES_MAX as usize + 4096;

/// The length of a request's header.
pub const HEADER_BYTES: usize = 40;

/// Opcodes.
#[allow(missing_docs, reason = "they have the kernel's names")]
pub mod op {
    pub const LOOKUP: u32 = 1;
    pub const FORGET: u32 = 2;
    pub const GETATTR: u32 = 3;
    pub const SETATTR: u32 = 4;
    pub const SYMLINK: u32 = 6;
    pub const MKNOD: u32 = 8;
    pub const MKDIR: u32 = 9;
    pub const RMDIR: u32 = 11;
    pub const RENAME: u32 = 12;
    pub const READ: u32 = 15;
    pub const WRITE: u32 = 16;
    pub const INIT: u32 = 26;
    pub const READDIR: u32 = 28;
    pub const SETLK: u32 = 32;
    pub const SETLKW: u32 = 33;
    pub const CREATE: u32 = 35;
    pub const INTERRUPT: u32 = 36;
    pub const BATCH_FORGET: u32 = 42;
    pub const READDIRPLUS: u32 = 44;
    pub const RENAME2: u32 = 45;
}

/// The field at an offset.
pub fn u64_at(message: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*message.get(at..)?.first_chunk()?))
}

/// The field at an offset.
pub fn u32_at(message: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*message.get(at..)?.first_chunk()?))
}

/// The `unique` field of a request or a reply. It is 0 in a notification.
pub fn unique(message: &[u8]) -> Option<u64> {
    u64_at(message, 8)
}

/// The opcode of a request, or the code of a notification.
pub fn opcode(message: &[u8]) -> Option<u32> {
    u32_at(message, 4)
}

/// The node that a request or a notification is about.
pub fn node(message: &[u8]) -> Option<u64> {
    u64_at(message, 16)
}

/// Whether a request with this opcode gets a reply.
pub fn is_answered(opcode: u32) -> bool {
    !matches!(opcode, op::FORGET | op::BATCH_FORGET)
}

/// The reply to the request `unique`. With 0 for that it is a notification, and `status` is its code.
pub fn reply(unique: u64, status: i32, body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(16 + body.len()).unwrap_or(0);
    [&length.to_le_bytes()[..], &status.to_le_bytes(), &unique.to_le_bytes(), body].concat()
}

/// The reply that fails the request `unique` with `errno`.
pub fn error_reply(unique: u64, errno: i32) -> Vec<u8> {
    reply(unique, -errno, &[])
}
