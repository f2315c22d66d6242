//! Enums with one string per variant, used in JSON, flags and messages.

/// Defines an enum with serde, `Display` and `FromStr`. `$description` names it in parse errors.
macro_rules! string_enum {
    ($(#[$meta:meta])* $name:ident, $description:literal {
        $($(#[$variant_meta:meta])* $variant:ident = $string:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $string)] $variant,)+
        }

        impl $name {
            /// Every variant, in declaration order.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The variant's string.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $string,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::InputError;

            fn from_str(input: &str) -> Result<Self, Self::Err> {
                match input {
                    $($string => Ok(Self::$variant),)+
                    _ => $crate::bail_input!(
                        "unknown_word",
                        "{} is not a {}; expected one of {}",
                        $crate::text::quote_input(input),
                        $description,
                        [$($string),+].join(", ")
                    ),
                }
            }
        }
    };
}

pub(crate) use string_enum;
