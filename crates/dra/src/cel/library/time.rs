//! Durations and timestamps. Time zones are fixed offsets: named ones would need a database, which is I/O.

use jiff::tz::Offset;
use jiff::{SignedDuration, civil};

use super::{Context, Library};
use crate::cel::value::Value::{Duration, Int, Text, Timestamp};
use crate::cel::value::{Fault, Value};

pub(super) const LIBRARY: Library = Library {
    functions: &["duration", "timestamp", "int", "string", "_+_", "_-_"],
    methods: &[
        "getFullYear",
        "getMonth",
        "getDate",
        "getDayOfMonth",
        "getDayOfWeek",
        "getDayOfYear",
        "getHours",
        "getMinutes",
        "getSeconds",
        "getMilliseconds",
    ],
    overloads,
};

fn overloads(name: &str, operands: &[Value], _: &mut Context) -> Result<Option<Value>, Fault> {
    Ok(Some(match (name, operands) {
        ("duration", [same @ Duration(_)]) | ("timestamp", [same @ Timestamp(_)]) => same.clone(),
        ("duration", [Text(text)]) if &**text == "0" => Duration(SignedDuration::ZERO),
        ("duration", [Text(text)]) => Duration(text.parse().map_err(Fault::error)?),
        ("timestamp", [Text(text)]) => Timestamp(text.parse().map_err(Fault::error)?),
        ("timestamp", [Int(second)]) => Timestamp(jiff::Timestamp::from_second(*second).map_err(Fault::error)?),
        ("int", [Timestamp(time)]) => Int(time.as_second()),
        ("int", [Duration(span)]) => Int(span.as_nanos().try_into().map_err(|_| Fault::overflow())?),
        ("string", [Timestamp(time)]) => Value::text(time.to_string()),
        ("string", [Duration(span)]) => Value::text(format!("{}s", span.as_secs_f64())),
        ("_+_", [Duration(left), Duration(right)]) => Duration(left.checked_add(*right).ok_or_else(Fault::overflow)?),
        ("_-_", [Duration(left), Duration(right)]) => Duration(left.checked_sub(*right).ok_or_else(Fault::overflow)?),
        ("_+_", [Timestamp(time), Duration(span)] | [Duration(span), Timestamp(time)]) => {
            Timestamp(time.checked_add(*span).map_err(Fault::error)?)
        }
        ("_-_", [Timestamp(time), Duration(span)]) => Timestamp(time.checked_sub(*span).map_err(Fault::error)?),
        ("_-_", [Timestamp(left), Timestamp(right)]) => Duration(left.duration_since(*right)),
        ("getHours", [Duration(span)]) => Int(span.as_hours()),
        ("getMinutes", [Duration(span)]) => Int(span.as_mins()),
        ("getSeconds", [Duration(span)]) => Int(span.as_secs()),
        ("getMilliseconds", [Duration(span)]) => Int(span.as_millis().try_into().map_err(|_| Fault::overflow())?),
        (_, [Timestamp(time)]) => return Ok(field(name, Offset::UTC.to_datetime(*time))),
        (_, [Timestamp(time), Text(zone)]) => {
            let offset =
                offset(zone).ok_or_else(|| Fault::error("a time zone must be UTC or an offset such as -08:00"))?;
            return Ok(field(name, offset.to_datetime(*time)));
        }
        _ => return Ok(None),
    }))
}

fn offset(zone: &str) -> Option<Offset> {
    if zone == "UTC" {
        return Some(Offset::UTC);
    }
    let (hours, minutes) = zone.split_once(':')?;
    let minutes = i32::from(hours.parse::<i8>().ok()?).abs() * 60 + i32::from(minutes.parse::<u8>().ok()?);
    Offset::from_seconds(minutes * if zone.starts_with('-') { -60 } else { 60 }).ok()
}

fn field(name: &str, time: civil::DateTime) -> Option<Value> {
    Some(Int(match name {
        "getFullYear" => time.year().into(),
        "getMonth" => i64::from(time.month()) - 1,
        "getDate" => time.day().into(),
        "getDayOfMonth" => i64::from(time.day()) - 1,
        "getDayOfWeek" => time.weekday().to_sunday_zero_offset().into(),
        "getDayOfYear" => i64::from(time.day_of_year()) - 1,
        "getHours" => time.hour().into(),
        "getMinutes" => time.minute().into(),
        "getSeconds" => time.second().into(),
        "getMilliseconds" => time.millisecond().into(),
        _ => return None,
    }))
}
