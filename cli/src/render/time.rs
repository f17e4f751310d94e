//! Points in time.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mpi_check_protocol::Micros;

fn timestamp(time: Micros) -> Timestamp {
    Timestamp::from_microsecond(time.cast_signed()).unwrap_or_default()
}

/// For people: `2025-03-01 10:00:00`, in the local zone.
pub fn local(time: Micros) -> String {
    timestamp(time).to_zoned(TimeZone::system()).strftime("%F %T").to_string()
}

/// For JSON: RFC 3339 in UTC, of fixed width so that it sorts as text.
pub fn iso(time: Micros) -> String {
    format!("{:.6}", timestamp(time))
}

pub fn local_of_iso(time: &str) -> String {
    time.parse::<Timestamp>().map_or(time.to_owned(), |time| local(time.as_microsecond().cast_unsigned()))
}
