/// Defines a struct of settings: public fields with defaults, a setter for each, and with the
/// `serde` feature, `Serialize`, `Deserialize` and `JsonSchema`.
///
/// Fields under `code` are private, start as their `Default`, and are not in config files.
/// `=> method` after a default has the setter call that method once it has set the field.
#[macro_export]
macro_rules! settings {
    (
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
            $($(#[doc = $field_doc])* pub $field: $type,)*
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
                pub fn $field(mut self, $field: impl $crate::settings::IntoSetting<$type>) -> Self {
                    self.$field = $field.into_setting();
                    $(self.$on_set();)?
                    self
                }
            )*
        }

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
        $(#[doc = $doc:literal])*
        pub enum $name:ident { $($(#[doc = $variant_doc:literal])* $variant:ident = $text:literal,)* }
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[doc = $variant_doc])* $variant,)*
        }

        $crate::wire_enum! { $name { $($variant = $text,)* } }
    };
}

/// Implements `Layer` for `$layer`, and defines its service: the layer value and the inner service.
///
/// For a layer that implements [`Wrap`](crate::wrap::Wrap), `wraps` before its name also implements
/// `Service`, and defines `ResponseFuture`.
///
/// All state is in the layer value, because axum applies a layer afresh for every connection.
#[macro_export]
macro_rules! layer {
    (wraps $layer:ident => $(#[doc = $doc:literal])* $service:ident) => {
        $crate::layer!($layer => $(#[doc = $doc])* $service);

        #[doc = concat!("The future of a [`", stringify!($service), "`].")]
        pub type ResponseFuture<S, R> = $crate::wrap::Flight<S, R, $crate::wrap::Alone<$layer>>;

        impl<S: $crate::Inner<R>, R> $crate::tower_service::Service<R> for $service<S>
        where
            $layer: $crate::wrap::Wrap<S, R, ()>,
        {
            type Response = $crate::AnswerOf<S, R>;
            type Error = $crate::Error;
            type Future = ResponseFuture<S, R>;

            #[inline]
            fn poll_ready(&mut self, _: &mut ::std::task::Context<'_>) -> ::std::task::Poll<Result<(), Self::Error>> {
                ::std::task::Poll::Ready(Ok(()))
            }

            #[inline(always)]
            fn call(&mut self, request: R) -> Self::Future {
                $crate::Outgoing::lend(request, #[inline(always)] |request| ResponseFuture::start_lent($crate::wrap::Alone(self.layer.clone()), &mut self.inner, request))
            }
        }
    };
    ($layer:ident => $(#[doc = $doc:literal])* $service:ident) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug)]
        pub struct $service<S> {
            pub(crate) layer: $layer,
            pub(crate) inner: S,
        }

        impl<S> $crate::tower_layer::Layer<S> for $layer {
            type Service = $service<S>;

            #[inline]
            fn layer(&self, inner: S) -> $service<S> {
                $service { layer: self.clone(), inner }
            }
        }
    };
}

#[cfg(not(feature = "serde"))]
#[doc(hidden)]
#[macro_export]
macro_rules! wire_struct {
    ($($ignored:tt)*) => {};
}

#[cfg(not(feature = "serde"))]
#[doc(hidden)]
#[macro_export]
macro_rules! wire_enum {
    ($($ignored:tt)*) => {};
}
