//! Version 2 of Redis's protocol, in which a server answers every connection that has not asked for another.

use std::io::{self, BufRead, Read};

/// Deeper than the reply to `XREAD`.
const MAX_DEPTH: usize = 8;
const MAX_LINE_BYTES: u64 = 64 << 10;
/// More than a page of keys.
const MAX_VALUES: usize = 1 << 16;

/// A command's name and its arguments.
pub(super) type Command<'a> = &'a [&'a [u8]];

pub(super) enum Value {
    Nil,
    Integer(i64),
    Bytes(Vec<u8>),
    Array(Vec<Value>),
    /// It starts with a code, such as `ERR`.
    Error(String),
}

pub(super) fn encode(commands: &[Command<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for command in commands {
        bytes.extend(format!("*{}\r\n", command.len()).bytes());
        for word in *command {
            for part in [format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"] {
                bytes.extend_from_slice(part);
            }
        }
    }
    bytes
}

/// Reads one reply. Anything else is [`io::ErrorKind::InvalidInput`].
pub(super) fn read(stream: &mut dyn BufRead) -> io::Result<Value> {
    read_nested(stream, MAX_DEPTH, &mut { MAX_VALUES })
}

fn read_nested(stream: &mut dyn BufRead, depth_left: usize, values_left: &mut usize) -> io::Result<Value> {
    let malformed = || io::Error::from(io::ErrorKind::InvalidInput);
    let (mut kind, mut line) = ([0], Vec::new());
    stream.read_exact(&mut kind)?;
    *values_left =
        values_left.checked_sub(1).filter(|_| b"+-:$*".contains(&kind[0])).ok_or_else(malformed)?;
    let length = stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
    let Some(line) = line.strip_suffix(b"\r\n") else {
        let is_cut = length < MAX_LINE_BYTES && !line.ends_with(b"\n");
        return Err(if is_cut { io::ErrorKind::UnexpectedEof.into() } else { malformed() });
    };
    let text = String::from_utf8_lossy(line);
    Ok(match (kind[0], text.parse::<i64>()) {
        (b'+', _) => Value::Bytes(line.into()),
        (b'-', _) => Value::Error(text.into()),
        (b':', Ok(number)) => Value::Integer(number),
        (_, Ok(-1)) => Value::Nil,
        (b'$', Ok(length @ 0..)) => {
            // It grows as the bytes come, whatever length is claimed.
            let (mut bytes, mut end) = (Vec::new(), [0; 2]);
            stream.take(length as u64).read_to_end(&mut bytes)?;
            stream.read_exact(&mut end)?;
            (end == *b"\r\n").then_some(Value::Bytes(bytes)).ok_or_else(malformed)?
        }
        (b'*', Ok(count @ 0..)) if depth_left > 0 => Value::Array(
            (0..count)
                .map(|_| read_nested(stream, depth_left - 1, values_left))
                .collect::<io::Result<_>>()?,
        ),
        _ => return Err(malformed()),
    })
}
