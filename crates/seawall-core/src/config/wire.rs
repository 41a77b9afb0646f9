//! How settings are spelled in config files.

use std::{borrow::Cow, fmt, marker::PhantomData, time::Duration};

pub use schemars;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
pub use serde;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, IntoDeserializer, value},
};

use super::ByteSize;
use crate::{
    classify::{Statuses, statuses::Entry},
    request::Key,
};

/// A type that a setting can have.
pub trait Setting: Sized + Clone {
    /// Writes the setting.
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;

    /// Reads the setting.
    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;

    /// Describes what `read` takes.
    fn schema(generator: &mut SchemaGenerator) -> Schema;
}

/// A [`Setting`], as serde and schemars see it.
#[derive(Clone, Debug)]
pub struct Wire<T>(pub T);

impl<T: Setting> Serialize for Wire<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.write(serializer)
    }
}

impl<'de, T: Setting> Deserialize<'de> for Wire<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::read(deserializer).map(Self)
    }
}

impl<T: Setting> JsonSchema for Wire<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::schema(generator)
    }
}

/// Makes settings of types that serde and schemars already spell well.
#[doc(hidden)]
#[macro_export]
macro_rules! wire_as_is {
    ($($type:ty),*) => {$(
        const _: () = {
            use $crate::config::wire::{Setting, schemars, serde};

            impl Setting for $type {
                fn write<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    serde::Serialize::serialize(self, serializer)
                }

                fn read<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    serde::Deserialize::deserialize(deserializer)
                }

                fn schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                    generator.subschema_for::<Self>()
                }
            }
        };
    )*};
}

wire_as_is!(bool, String);

/// A number may be in quotes, which is how templates and environment variables give it.
macro_rules! wire_number {
    ($($type:ty: $expected:expr,)*) => {$(
        impl Setting for $type {
            fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.serialize(serializer)
            }

            fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let expected: &str = &$expected;
                read_text(deserializer, expected, |text| {
                    text.parse().map_err(|_| format!("{text:?} is not {expected}"))
                })
            }

            fn schema(generator: &mut SchemaGenerator) -> Schema {
                generator.subschema_for::<Self>()
            }
        }
    )*};
}

wire_number! {
    u16: format!("a whole number from 0 to {}", u16::MAX),
    u32: format!("a whole number from 0 to {}", u32::MAX),
    u64: "a whole number, 0 or more",
    usize: "a whole number, 0 or more",
    f64: "a number such as 0.5",
}

#[doc(hidden)]
#[macro_export]
macro_rules! wire_struct {
    ($(#[doc = $doc:literal])* $name:ident { $($(#[doc = $field_doc:literal])* $field:ident: $type:ty,)* }) => {
        const _: () = {
            use $crate::config::wire::{Wire, schemars, serde};

            $(#[doc = $doc])*
            #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
            #[serde(crate = "serde", default, deny_unknown_fields)]
            #[schemars(crate = "schemars")]
            struct Table {
                $($(#[doc = $field_doc])* $field: Wire<$type>,)*
            }

            impl From<$name> for Table {
                fn from(settings: $name) -> Self {
                    Self { $($field: Wire(settings.$field),)* }
                }
            }

            impl Default for Table {
                fn default() -> Self {
                    $name::default().into()
                }
            }

            impl serde::Serialize for $name {
                fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    Table::from(self.clone()).serialize(serializer)
                }
            }

            impl<'de> serde::Deserialize<'de> for $name {
                fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    let table: Table = $crate::config::wire::read_table(deserializer)?;
                    Ok(Self::default()$(.$field(table.$field.0))*)
                }
            }

            impl schemars::JsonSchema for $name {
                fn schema_name() -> std::borrow::Cow<'static, str> {
                    stringify!($name).into()
                }

                fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                    Table::json_schema(generator)
                }
            }
        };

        $crate::wire_as_is!($name);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! wire_enum {
    ($name:ident { $($variant:ident = $text:literal,)* }) => {
        const _: () = {
            use $crate::config::wire::{Setting, choose, one_of, schemars, serde};

            impl Setting for $name {
                fn write<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    serializer.serialize_str(match self {
                        $(Self::$variant => $text,)*
                    })
                }

                fn read<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    choose(deserializer, &[$($text),*]).map(|index| [$(Self::$variant),*][index])
                }

                fn schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                    one_of(&[$($text),*])
                }
            }
        };
    };
}

/// Reads a struct by its keys only. serde alone would also fill it from a list, by position.
#[doc(hidden)]
pub fn read_table<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    struct ByKey<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for ByKey<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table of settings")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            T::deserialize(value::MapAccessDeserializer::new(map))
        }
    }

    deserializer.deserialize_map(ByKey(PhantomData))
}

#[doc(hidden)]
pub fn choose<'de, D: Deserializer<'de>>(
    deserializer: D,
    choices: &[&str],
) -> Result<usize, D::Error> {
    let expected = format!("one of {choices:?}");
    read_text(deserializer, &expected, |text| {
        let found =
            choices.iter().position(|choice| choice.eq_ignore_ascii_case(&text.replace('-', "_")));
        found.ok_or_else(|| format!("{text:?} is not {expected}"))
    })
}

#[doc(hidden)]
pub fn one_of(choices: &[&str]) -> Schema {
    json_schema!({ "type": "string", "enum": choices })
}

/// Reads text, or a number as text, with `parse`.
fn read_text<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct Text<'a>(&'a str);

    impl de::Visitor<'_> for Text<'_> {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_str<E>(self, text: &str) -> Result<String, E> {
            // Text that was copied from a web page often has no-break spaces.
            Ok(text.trim().replace(char::is_whitespace, " "))
        }

        fn visit_i64<E>(self, number: i64) -> Result<String, E> {
            Ok(number.to_string())
        }

        fn visit_u64<E>(self, number: u64) -> Result<String, E> {
            Ok(number.to_string())
        }

        fn visit_f64<E>(self, number: f64) -> Result<String, E> {
            Ok(number.to_string())
        }
    }

    parse(&deserializer.deserialize_any(Text(expected))?).map_err(de::Error::custom)
}

impl Setting for Duration {
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(*self))
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = r#"a duration such as "250ms", "1.5s" or "1m 30s""#;
        read_text(deserializer, EXPECTED, |text| {
            if text.parse() == Ok(0.0) {
                return Ok(Self::ZERO);
            }
            if text.parse::<f64>().is_ok_and(f64::is_finite) {
                return Err(format!(r#"{text} needs a unit: write "{text}s" or "{text}ms""#));
            }
            // In lower case, "5M" is five minutes rather than five months.
            let parsed = humantime::parse_duration(&text.to_lowercase());
            parsed.map_err(|_| format!("{text:?} is not {EXPECTED}"))
        })
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "integer"],
            "pattern": "^\\s*(0|([0-9.]+\\s*[a-zA-Zµ]+\\s*)+)$",
            "minimum": 0,
            "maximum": 0,
        })
    }
}

impl Setting for ByteSize {
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = r#"a size such as 4096 or "64 KiB""#;
        read_text(deserializer, EXPECTED, |text| {
            if text.parse::<f64>().is_ok_and(|bytes| bytes.fract() > 0.0) {
                return Err(format!(r#"{text} needs a unit: write "{text} MiB" or "{text} KiB""#));
            }
            let size =
                text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.0.try_into().ok());
            size.map(Self).ok_or_else(|| format!("{text:?} is not {EXPECTED}"))
        })
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["integer", "string"], "minimum": 0 })
    }
}

impl Setting for Key {
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read_text(deserializer, r#"a key such as "origin" or "header:x-tenant""#, str::parse)
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["none", "origin", "peer", "header:x-tenant"] })
    }
}

impl Setting for Entry {
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Status(status) => status.serialize(serializer),
            _ => serializer.collect_str(self),
        }
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read_text(deserializer, r#"a status such as 429, "5xx" or "unavailable""#, str::parse)
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["integer", "string"],
            "minimum": 200,
            "maximum": 599,
            "examples": [429, "5xx", "unavailable"],
        })
    }
}

/// A list, or one text with commas, which is easier to put in an environment variable.
impl Setting for Statuses {
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.write(serializer)
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ListOrText;

        impl<'de> de::Visitor<'de> for ListOrText {
            type Value = Statuses;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#"a list such as [429, "5xx", "unavailable"]"#)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Statuses, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, seq: A) -> Result<Statuses, A::Error> {
                Vec::read(value::SeqAccessDeserializer::new(seq)).map(Statuses)
            }
        }

        deserializer.deserialize_any(ListOrText)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["array", "string"], "items": Entry::schema(generator) })
    }
}

impl<T: Setting> Setting for Vec<T> {
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().cloned().map(Wire))
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(|Wire(item)| item).collect())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "array", "items": T::schema(generator) })
    }
}

/// TOML has no null, so `false` turns an optional setting off.
impl<T: Setting> Setting for Option<T> {
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Some(value) => value.write(serializer),
            None => serializer.serialize_bool(false),
        }
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UnlessOff(PhantomData))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [T::schema(generator), { "const": false }] })
    }
}

struct UnlessOff<T>(PhantomData<T>);

macro_rules! forward {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E: de::Error>(self, value: $type) -> Result<Option<T>, E> {
            T::read(value.into_deserializer()).map(Some)
        }
    )*};
}

impl<'de, T: Setting> de::Visitor<'de> for UnlessOff<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, or false for none")
    }

    fn visit_unit<E>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_bool<E: de::Error>(self, on: bool) -> Result<Option<T>, E> {
        on.then(|| T::read(on.into_deserializer())).transpose()
    }

    forward!(visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: de::SeqAccess<'de>>(self, seq: A) -> Result<Option<T>, A::Error> {
        T::read(value::SeqAccessDeserializer::new(seq)).map(Some)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Option<T>, A::Error> {
        T::read(value::MapAccessDeserializer::new(map)).map(Some)
    }
}
