//! Writes the "newc" archives that the kernel unpacks. It reads several in a row as one.

#[derive(Default)]
pub struct Archive(Vec<u8>);

impl Archive {
    pub fn directory(&mut self, name: &str) {
        self.entry(name, 0o040_755, &[]);
    }

    pub fn file(&mut self, name: &str, bytes: &[u8]) {
        self.entry(name, 0o100_755, bytes);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.entry("TRAILER!!!", 0, &[]);
        self.0
    }

    fn entry(&mut self, name: &str, mode: usize, bytes: &[u8]) {
        // Inode, mode, owner, group, links, time, size, four device numbers, the name's length, checksum.
        let fields = [0, mode, 0, 0, 1, 0, bytes.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let header =
            format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat());
        for part in [header.as_bytes(), bytes] {
            self.0.extend(part);
            self.0.resize(self.0.len().next_multiple_of(4), 0);
        }
    }
}
