//! Parsing a selector.

use std::sync::{Arc, LazyLock};

use cel::{IdedExpr, RuntimeOptions};

use super::bind::{MAX_DEPTH, bind_fields, describe_excess_depth};
use super::variable::Variable;
use crate::text::{quote_input, sanitize_text};
use crate::{InputError, bail_input, limits};

/// Steps that `all`, `exists`, `map` and `filter` may take for one device.
const MAX_ITERATIONS: u64 = 1_000;
const PARSER_STACK_BYTES: usize = 64 << 20;
const NOT_CEL: &str = "it is not CEL";

pub(super) static CEL_ENV: LazyLock<Arc<cel::Env>> = LazyLock::new(|| {
    let mut env = cel::Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(env)
});

/// A compiled predicate, such as `device.type == "GPU" && device.memory_bytes > 70 * GiB`.
#[derive(Clone, Debug)]
pub struct Selector {
    source: String,
    /// The expression, with each field replaced by the index of its entry in `variables`.
    pub(super) expression: Arc<IdedExpr>,
    pub(super) variables: Vec<Variable>,
}

impl Selector {
    /// The expression as written.
    pub fn source(&self) -> &str {
        &self.source
    }
}

impl std::str::FromStr for Selector {
    type Err = InputError;

    fn from_str(source: &str) -> Result<Self, InputError> {
        if source.len() > limits::MAX_SELECTOR_BYTES {
            bail_input!(
                "invalid_selector",
                "a selector may have {} bytes; this has {}",
                limits::MAX_SELECTOR_BYTES,
                source.len()
            );
        }
        // The parser recurses once for each operator of a chain, which its depth limit does not count.
        let compiled = std::thread::scope(|scope| {
            std::thread::Builder::new()
                .stack_size(PARSER_STACK_BYTES)
                .spawn_scoped(scope, || compile_source(source))
                .map_err(|error| error.to_string())?
                .join()
                .unwrap_or_else(|_| Err(NOT_CEL.into()))
        });
        compiled.map_err(|reason| create_selector_error(source, &reason))
    }
}

fn compile_source(source: &str) -> Result<Selector, String> {
    let parsed = CEL_ENV.parser().max_recursion_depth(MAX_DEPTH).parse(source);
    let mut expression = parsed.map_err(|errors| match errors.errors.first() {
        Some(error) if error.msg.to_lowercase().contains("recursion") => describe_excess_depth(),
        Some(error) => format!("column {}: {}", error.pos.1, error.msg),
        None => NOT_CEL.into(),
    })?;
    let variables = bind_fields(&mut expression, &CEL_ENV)?;
    Ok(Selector { source: source.into(), expression: Arc::new(expression), variables })
}

pub(super) fn create_selector_error(source: &str, reason: &str) -> InputError {
    let message = format!("selector {}: {}", quote_input(source), sanitize_text(reason));
    InputError::new("invalid_selector", message)
}
