//! Hashes and unique names.

pub(crate) use base16ct::lower::encode_string as hex;
use sha2::{Digest, Sha256};

/// The SHA-256 of the parts, one after another.
pub(crate) fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

pub(crate) fn sha256_hex(parts: &[&[u8]]) -> String {
    hex(&sha256(parts))
}

/// Returns 64 bits from the system's generator, so that forked processes and other hosts draw different ones.
pub(crate) fn random() -> u64 {
    getrandom::u64().expect("the system gives random bytes, which std's `HashMap` needs too")
}

/// Returns 128 random bits as 32 hexadecimal digits.
pub(crate) fn random_hex() -> String {
    format!("{:016x}{:016x}", random(), random())
}
