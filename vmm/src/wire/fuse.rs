//! What both ends of a relayed mount know of FUSE messages.

/// The most that one message reads or writes: what a local socket takes whole without privilege.
pub const DATA_BYTES_MAX: u32 = 128 << 10;

/// The longest message.
pub const MESSAGE_BYTES_MAX: usize = DATA_BYTES_MAX as usize + 4096;

/// The opcode of a mount's first request.
pub const INIT: u32 = 26;

/// The `unique` field of a request or a reply. It is 0 in a notification.
pub fn unique(message: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*message.get(8..)?.first_chunk()?))
}

/// The opcode of a request.
pub fn opcode(request: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*request.get(4..)?.first_chunk()?))
}

/// Whether a request with this opcode gets a reply.
pub fn is_answered(opcode: u32) -> bool {
    const FORGET: u32 = 2;
    const BATCH_FORGET: u32 = 42;
    !matches!(opcode, FORGET | BATCH_FORGET)
}

/// The reply that fails the request `unique` with `errno`.
pub fn error_reply(unique: u64, errno: i32) -> Vec<u8> {
    [&16u32.to_le_bytes()[..], &(-errno).to_le_bytes(), &unique.to_le_bytes()].concat()
}
