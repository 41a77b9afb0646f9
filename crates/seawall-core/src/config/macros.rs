/// Defines a struct of settings: public fields with defaults, a setter for each, and each
/// default shown in the docs.
///
/// A first line such as `serde if feature = "serde";` adds `Serialize`, `Deserialize` and
/// `JsonSchema` under that condition, which must turn on this crate's feature `serde`.
///
/// Fields under `code` are private, start as their `Default`, and are not in config files.
/// `=> method` after a default has the setter call that method once it has set the field.
#[macro_export]
macro_rules! settings {
    (
        $(serde if $serde:meta;)?
        $(#[doc = $doc:literal])*
        pub struct $name:ident {
            $($(#[doc = $field_doc:literal])* $field:ident: $type:ty = $default:expr $(=> $on_set:ident)?,)*
        }
        $(code { $($code:ident: $code_type:ty,)* })?
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        #[must_use]
        pub struct $name {
            $(
                $(#[doc = $field_doc])*
                #[doc = concat!("\n\nDefault: `", stringify!($default), "`")]
                pub $field: $type,
            )*
            $($(pub(crate) $code: $code_type,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* $($($code: Default::default(),)*)? }
            }
        }

        impl $name {
            $(
                $(#[doc = $field_doc])*
                #[doc = concat!("\n\nDefault: `", stringify!($default), "`")]
                pub fn $field(mut self, $field: impl $crate::config::IntoSetting<$type>) -> Self {
                    self.$field = $field.into_setting();
                    $(self.$on_set();)?
                    self
                }
            )*
        }

        #[cfg(any($($serde)?))]
        $crate::wire_struct! { $(#[doc = $doc])* $name { $($(#[doc = $field_doc])* $field: $type,)* } }
    };
}

/// Gives settings with a `code` field `hooks: Hooks` the methods that every layer's settings have.
/// With `=> Layer`, also `build`, for a type that implements [`Settings`](crate::Settings).
#[macro_export]
macro_rules! hooks {
    ($name:ident $(=> $layer:ty)?) => {
        impl $name {
            /// The name shown in errors, events and metrics.
            pub fn name(mut self, name: impl Into<String>) -> Self {
                self.hooks.set_name(name);
                self
            }

            /// Adds a listener for events. It runs in the caller's task, with no lock held.
            pub fn on_event(mut self, listener: impl Fn(&$crate::Event<'_>) + Send + Sync + 'static) -> Self {
                self.hooks.listen(listener);
                self
            }

            /// Starts no more retries, hedges, resumes or waits once `token` is cancelled. Attempts in
            /// flight finish, and a new call gets one attempt if it need not wait.
            pub fn shutdown_on(mut self, token: $crate::context::CancellationToken) -> Self {
                self.hooks.shutdown_on(token);
                self
            }

            /// Changes what counts as a failure and what may be resent. `None` leaves an outcome to
            /// the default rules.
            pub fn judge(
                mut self,
                judge: impl Fn($crate::Outcome<'_>) -> Option<$crate::Verdict> + Send + Sync + 'static,
            ) -> Self {
                self.hooks.set_judge(judge);
                self
            }

            $(
                /// Builds the layer, or names the setting that is not allowed.
                pub fn build(self) -> Result<$layer, $crate::ConfigError> {
                    $crate::Settings::validate(&self)?;
                    Ok($crate::Settings::assemble(self, &$crate::Hooks::default(), None))
                }
            )?
        }
    };
}

/// Defines an enum that a config file spells in any letter case.
#[macro_export]
macro_rules! choices {
    (
        $(serde if $serde:meta;)?
        $(#[doc = $doc:literal])*
        pub enum $name:ident { $($(#[doc = $variant_doc:literal])* $variant:ident = $text:literal,)* }
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[doc = $variant_doc])* $variant,)*
        }

        #[cfg(any($($serde)?))]
        $crate::wire_enum! { $name { $($variant = $text,)* } }
    };
}
