//! The mistakes of an emitter: JAX's programs with one token changed, and collectives with wrong counts.

use std::collections::BTreeMap;

use pjrt::Executable;

use super::*;
use crate::program::random_collective;

const PROGRAMS: &str =
    "matmul convolution while_loop sort several top_k matmul_gspmd matmul_shardy psum_gspmd psum_shardy";
const NUMBERS: [&str; 8] = ["0", "1", "2", "3", "5", "-1", "-2", "65536"];

/// Splits text into words, numbers and single other characters.
fn tokens(text: &str) -> Vec<&str> {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_alphabetic() || *byte == b'_');
    let tokens = text.as_bytes().chunk_by(|a, b| class(a) == class(b) && class(a) != (false, false));
    tokens.map(|token| str::from_utf8(token).unwrap()).collect()
}

/// Most changes are of a number or a word for another, since those get past the parser.
fn mutant(text: &str, random: &mut fastrand::Rng) -> String {
    let mut tokens = tokens(text);
    let of_kind =
        |is: fn(char) -> bool| (0..tokens.len()).filter(|at| tokens[*at].starts_with(is)).collect::<Vec<_>>();
    let (numbers, words) = (of_kind(|c| c.is_ascii_digit()), of_kind(char::is_alphabetic));
    let (place, token) = match random.usize(..10) {
        0 => (random.usize(..tokens.len()), ""),
        1..=3 => (*random.choice(&words).unwrap(), tokens[*random.choice(&words).unwrap()]),
        _ => (*random.choice(&numbers).unwrap(), random.choice(NUMBERS).unwrap()),
    };
    tokens[place] = token;
    tokens.concat()
}

fn run_on_zeros(executable: &Executable) -> pjrt::Result<()> {
    let arguments = |device| {
        let zeros = |port: &pjrt::Port| {
            executable.client().upload(port.shape().dims()).to(device).zeros(port.shape().element_type())
        };
        executable.parameters().iter().map(zeros).collect::<pjrt::Result<Vec<_>>>()
    };
    let lists = executable.devices().iter().map(arguments).collect::<pjrt::Result<Vec<_>>>()?;
    executable.run_all(lists)?.iter().flatten().try_for_each(|output| output.to_bytes().map(drop))
}

/// `TEST_MUTATIONS` gives another number of programs.
#[test]
fn none_of_two_thousand_kills_the_process() {
    hooked(&[], || {
        let limits = Isolation::new().timeout(Duration::from_secs(60)).max_memory(2 << 30);
        let (client, mut random) =
            (cpu().client().isolate_compiler(limits).build().unwrap(), fastrand::Rng::with_seed(11));
        let programs: Vec<_> = PROGRAMS.split(' ').map(|name| fixture(&format!("{name}.mlir"))).collect();
        let count = std::env::var("TEST_MUTATIONS").map_or(2000, |count| count.parse().unwrap());
        let mut outcomes = BTreeMap::<String, usize>::new();
        for number in 0..count {
            let outcome = if number % 8 == 0 {
                let collective = random_collective(&mut random);
                let is_valid = collective.check(client.compile_with(&collective.text, &collective.options()));
                if is_valid { "right collective" } else { "refused collective" }.into()
            } else {
                let text = mutant(str::from_utf8(random.choice(&programs).unwrap()).unwrap(), &mut random);
                // Should this process die, the last of these is the cause.
                eprintln!("{text}");
                match client.compile(&text) {
                    // A changed loop may be a valid one that never ends.
                    Ok(_) if text.contains("stablehlo.while") => "compiled".into(),
                    Ok(executable) => run_on_zeros(&executable).map_or("failed to run", |()| "ran").into(),
                    Err(error) => format!("{:?}", error.kind()),
                }
            };
            *outcomes.entry(outcome).or_default() += 1;
        }
        println!("{outcomes:?}");
        assert!(outcomes["ran"] > count / 20 && outcomes["refused collective"] > count / 50, "{outcomes:?}");
        assert_still_compiles(&client);
    });
}
