//! Ports on loopback.

/// A port that stays ours while its server is down: it is locked against other tests, and lies below
/// those that the system gives to outgoing connections.
pub struct Port {
    pub number: u16,
    _lock: std::fs::File,
}

impl Port {
    pub fn free() -> Self {
        let reserve = |number: u16| {
            let lock =
                std::fs::File::create(crate::support::temporary_folder().join(format!("port-{number}.lock")))
                    .ok()?;
            lock.try_lock().ok()?;
            // Binding would not do: a process that another test is spawning could inherit the socket.
            let taken = format!(":{number:04X} ");
            let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
            (!tables.iter().flatten().any(|table| table.contains(&taken)))
                .then_some(Self { number, _lock: lock })
        };
        let first = 20_000 + (std::process::id() % 100) as u16 * 100;
        (first..32_000).find_map(reserve).expect("no port is free")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}
