//! A call's `backend_config`.

use pjrt::ErrorKind;
use pjrt::ffi::{self, Call, Dictionary};

use super::*;
use crate::support::assert_error;

const CONFIG: &str = r#"backend_config = {
    flag = true, a = -1 : i8, b = -2 : i16, c = -3 : i32, d = -4 : i64, e = 5 : ui8, f = 6 : ui16, g = 7 : ui32,
    h = 8 : ui64, single = 0.5 : f32, double = 0.25 : f64, text = "été", blank = "", binary = "\FF\00",
    sizes = array<i64: 1, 2>, nothing = array<i32>, weights = dense<[1.0, 2.0]> : tensor<2xf32>,
    outer = {inner = {depth = 2 : i32}, label = "x"}}"#;

#[test]
fn every_kind_is_read() {
    fn read(call: &Call) -> ffi::Result {
        let all = call.attributes()?;
        assert_eq!(
            (all.get("a")?, all.get("b")?, all.get("c")?, all.get("d")?),
            (-1_i8, -2_i16, -3_i32, -4_i64)
        );
        assert_eq!((all.get("e")?, all.get("f")?, all.get("g")?, all.get("h")?), (5_u8, 6_u16, 7_u32, 8_u64));
        assert_eq!((all.get("flag")?, all.get("single")?, all.get("double")?), (true, 0.5_f32, 0.25_f64));
        assert_eq!([all.get::<&str>("text")?, all.get("blank")?], ["été", ""]);
        assert_eq!(all.get::<&[u8]>("binary")?, [255, 0]);
        assert_eq!((all.get::<&[i64]>("sizes")?, all.get::<&[i32]>("nothing")?), (&[1, 2][..], &[][..]));
        assert_eq!(all.get::<&[f32]>("weights")?, [1.0, 2.0]);
        assert_eq!((all.get("c")?, all.get::<Option<i32>>("absent")?), (Some(-3_i32), None));
        let outer: Dictionary = call.attribute("outer")?;
        assert_eq!(outer.names().collect::<Vec<_>>(), ["inner", "label"]);
        call.output(0)?.fill(outer.get::<Dictionary>("inner")?.get::<i32>("depth")? as f32);
        Ok(())
    }
    cpu().register_handler("read_attributes", read).unwrap();
    assert_eq!(run_unary(&client(), "read_attributes", CONFIG).unwrap(), [2.0; 4]);
}

#[test]
fn a_wrong_or_missing_one_fails_the_run() {
    type Read = fn(&Call) -> Result<()>;
    let cases: [(Read, &str); 7] = [
        (|call| call.attribute::<i64>("c").map(drop), "`c` is s32, and the handler takes s64"),
        (|call| call.attribute::<Option<bool>>("e").map(drop), "`e` is u8, and the handler takes pred"),
        (
            |call| call.attribute::<&[i32]>("sizes").map(drop),
            "is an array of s64, and the handler takes an array of s32",
        ),
        (|call| call.attribute::<&str>("binary").map(drop), "is a string that is not UTF-8"),
        (|call| call.attribute::<f32>("outer").map(drop), "is a dictionary, and the handler takes f32"),
        (
            |call| call.attribute::<Dictionary>("text").map(drop),
            "is a string, and the handler takes a dictionary",
        ),
        (
            |call| call.attribute::<Dictionary>("outer")?.get::<u8>("lable").map(drop),
            "`lable` is missing from {inner, label}",
        ),
    ];
    let client = client();
    for (index, (read, words)) in cases.into_iter().enumerate() {
        let name = format!("wrong_attribute_{index}");
        client.plugin().register_handler(&name, move |call: &Call| Ok(read(call)?)).unwrap();
        assert_error(run_unary(&client, &name, CONFIG), ErrorKind::InvalidArgument, &[&name, words]);
    }
    assert_error(
        run_unary(&client, "wrong_attribute_0", ""),
        ErrorKind::InvalidArgument,
        &["`c` is missing from {}"],
    );
}
