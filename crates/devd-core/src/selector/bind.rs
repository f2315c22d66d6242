//! Checks a selector's names, and replaces each field with a numbered variable.
//!
//! A device then costs a few value reads instead of two maps, and a misspelling is caught
//! before any device is evaluated.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};

use super::field::{self, Field};
use super::variable::{Operation, VARIABLE_PREFIX, ValueSource, Variable};
use crate::text::quote_input;
use crate::{Health, State};

/// How deeply a selector may nest; the parser and the evaluator both recurse.
pub(super) const MAX_DEPTH: u16 = 24;
/// The maximum memory that one compiled pattern may take.
const MAX_PATTERN_BYTES: usize = 256 << 10;
const UNITS: [&str; 4] = ["KiB", "MiB", "GiB", "TiB"];
const TYPE_NAMES: [&str; 5] = ["bool", "double", "int", "string", "uint"];

/// The error message for a selector that is deeper than [`MAX_DEPTH`].
pub(super) fn describe_excess_depth() -> String {
    format!(
        "it nests more than {MAX_DEPTH} levels deep; remove parentheses, or use `in [...]` for a long chain"
    )
}

pub(super) fn bind_fields(
    expression: &mut IdedExpr,
    env: &cel::Env,
) -> Result<Vec<Variable>, String> {
    let mut binder =
        Binder { env, variables: Vec::new(), locals: Vec::new(), loop_count: 0, depth: 0 };
    binder.visit_node(expression)?;
    Ok(binder.variables)
}

struct Binder<'a> {
    env: &'a cel::Env,
    variables: Vec<Variable>,
    /// The variables of the loops being visited.
    locals: Vec<String>,
    loop_count: usize,
    depth: u16,
}

/// The segments of `a.b["c"]`.
fn get_path(expr: &Expr) -> Option<Vec<&str>> {
    let (parent, last) = match expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) => (&*select.operand, select.field.as_str()),
        Expr::Call(call) if call.func_name == operators::INDEX => {
            (call.args.first()?, get_text_literal(call.args.get(1)?)?)
        }
        _ => return None,
    };
    Some([get_path(&parent.expr)?, vec![last]].concat())
}

fn get_text_literal(expr: &IdedExpr) -> Option<&str> {
    match &expr.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn find_field(fields: &'static [Field], name: &str) -> Option<ValueSource> {
    fields.iter().find(|field| field.name == name).map(ValueSource::Field)
}

fn resolve_path(path: &[&str]) -> Result<ValueSource, String> {
    let (found, fields, other_fields) = match path {
        ["device", "attributes", name] => return Ok(ValueSource::Attribute((*name).into())),
        ["device", name] => {
            (find_field(field::DEVICE_FIELDS, name), field::DEVICE_FIELDS, "attributes.NAME")
        }
        ["device", ..] => (None, field::DEVICE_FIELDS, "attributes.NAME"),
        ["task", rest @ ..] => {
            let found = if let [name] = rest { find_field(field::TASK_FIELDS, name) } else { None };
            (found, field::TASK_FIELDS, "and the size() of devices, hidden, problems and rdma")
        }
        _ => {
            let name = quote_input(&path.join("."));
            return Err(format!(
                "{name} is unknown; a selector reads device.FIELD, task.FIELD and KiB to TiB, and text needs quotes"
            ));
        }
    };
    found.ok_or_else(|| {
        let names: Vec<&str> = fields.iter().map(|field| field.name).collect();
        format!(
            "{} is not a field; {} has {}, {other_fields}",
            quote_input(&path.join(".")),
            path[0],
            names.join(", ")
        )
    })
}

/// Rejects a string literal that the field can never equal.
fn validate_literal(path: &[&str], literal_text: &str) -> Result<(), String> {
    match path {
        ["device", "health"] => {
            literal_text.parse::<Health>().map(drop).map_err(|error| error.to_string())
        }
        ["task", "state"] => {
            literal_text.parse::<State>().map(drop).map_err(|error| error.to_string())
        }
        ["device", "type"] if matches!(literal_text, "cpu" | "gpu") => {
            Err(format!("write the type as \"{}\"", literal_text.to_uppercase()))
        }
        _ => Ok(()),
    }
}

impl Binder<'_> {
    fn add_variable(&mut self, source: ValueSource, operation: Operation) -> Expr {
        self.variables.push(Variable { source, operation });
        Expr::Ident(format!("{VARIABLE_PREFIX}{}", self.variables.len() - 1))
    }

    fn bind_pattern(&mut self, call: &CallExpr) -> Result<Expr, String> {
        let field =
            call.target.as_deref().or(call.args.first()).and_then(|field| get_path(&field.expr));
        let (Some(field), Some(pattern)) = (field, call.args.last().and_then(get_text_literal))
        else {
            return Err(
                "matches takes a field and a quoted pattern, as in device.model.matches(\"^H\")"
                    .into(),
            );
        };
        let pattern = regex::RegexBuilder::new(pattern)
            .size_limit(MAX_PATTERN_BYTES)
            .dfa_size_limit(MAX_PATTERN_BYTES)
            .build();
        Ok(self.add_variable(
            resolve_path(&field)?,
            Operation::Matches(pattern.map_err(|error| error.to_string())?),
        ))
    }

    /// The replacement for `expr`, if it names a field or a unit.
    fn get_replacement(&mut self, expr: &Expr) -> Result<Option<Expr>, String> {
        if let Expr::Call(call) = expr {
            if call.func_name == "matches" {
                return self.bind_pattern(call).map(Some);
            }
            let operand = call
                .target
                .as_deref()
                .or(call.args.last())
                .and_then(|operand| get_path(&operand.expr));
            let key = call.args.first().and_then(get_text_literal);
            match (call.func_name.as_str(), operand.as_deref(), key) {
                ("size", Some(["task", list]), _)
                    if let Some(list) = find_field(field::TASK_LIST_FIELDS, list) =>
                {
                    return Ok(Some(self.add_variable(list, Operation::Read)));
                }
                (operators::IN, Some(["device", "attributes"]), Some(key)) => {
                    return Ok(Some(
                        self.add_variable(ValueSource::Attribute(key.into()), Operation::Has),
                    ));
                }
                _ => {}
            }
        }
        let Some(path) = get_path(expr) else { return Ok(None) };
        if self.locals.iter().any(|local| local == path[0]) || TYPE_NAMES.contains(&path[0]) {
            return Ok(None);
        }
        if let Some(power) = UNITS.iter().position(|unit| [*unit] == *path) {
            return Ok(Some(Expr::Literal(LiteralValue::Int((1024i64 << (10 * power)).into()))));
        }
        let is_has_call = matches!(expr, Expr::Select(select) if select.test);
        Ok(Some(self.add_variable(
            resolve_path(&path)?,
            if is_has_call { Operation::Has } else { Operation::Read },
        )))
    }

    fn visit_node(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if self.depth == MAX_DEPTH {
            return Err(describe_excess_depth());
        }
        self.depth += 1;
        self.rewrite_node(node)?;
        self.depth -= 1;
        Ok(())
    }

    fn rewrite_node(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if let Some(replacement) = self.get_replacement(&node.expr)? {
            node.expr = replacement;
            return Ok(());
        }
        match &mut node.expr {
            Expr::Call(call) => {
                self.validate_call(call)?;
                call.target
                    .as_deref_mut()
                    .into_iter()
                    .chain(&mut call.args)
                    .try_for_each(|child| self.visit_node(child))
            }
            Expr::Select(select) => self.visit_node(&mut select.operand),
            Expr::List(list) => {
                list.elements.iter_mut().try_for_each(|child| self.visit_node(child))
            }
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => {
                    self.visit_node(&mut entry.key).and_then(|()| self.visit_node(&mut entry.value))
                }
                EntryExpr::StructField(field) => self.visit_node(&mut field.value),
            }),
            Expr::Comprehension(comprehension) => {
                // Chained loops can double a value each time, which no iteration budget bounds.
                self.loop_count += 1;
                if self.loop_count > 3 {
                    return Err("a selector may have at most 3 loops".into());
                }
                self.visit_node(&mut comprehension.iter_range)?;
                let outer_count = self.locals.len();
                self.locals.extend(
                    [&comprehension.iter_var, &comprehension.accu_var]
                        .into_iter()
                        .chain(&comprehension.iter_var2)
                        .cloned(),
                );
                let parts = [
                    &mut comprehension.accu_init,
                    &mut comprehension.loop_cond,
                    &mut comprehension.loop_step,
                    &mut comprehension.result,
                ];
                parts.into_iter().try_for_each(|child| self.visit_node(child))?;
                self.locals.truncate(outer_count);
                Ok(())
            }
            Expr::Literal(LiteralValue::Null) => {
                Err("an unknown value matches nothing, not even null; write !has(device.FIELD)"
                    .into())
            }
            Expr::Struct(_) => Err("a selector cannot build messages".into()),
            Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Ok(()),
        }
    }

    /// Rejects what CEL would silently accept, or report only for some devices.
    fn validate_call(&self, call: &CallExpr) -> Result<(), String> {
        let name = call.func_name.as_str();
        if name.starts_with(char::is_alphabetic) && self.env.function(name).is_none() {
            return Err(format!(
                "there is no function {}; try contains, startsWith, endsWith, matches or size",
                quote_input(name)
            ));
        }
        let (operators::EQUALS | operators::NOT_EQUALS, [a, b]) = (name, call.args.as_slice())
        else {
            return Ok(());
        };
        for (field, other) in [(a, b), (b, a)] {
            if let (Some(path), Some(literal_text)) =
                (get_path(&field.expr), get_text_literal(other))
            {
                validate_literal(&path, literal_text)?;
            }
            if let (Some(path), Expr::Literal(literal)) = (get_path(&field.expr), &other.expr)
                && let Ok(ValueSource::Field(&Field { is_text, .. })) = resolve_path(&path)
                && !matches!(literal, LiteralValue::Null)
                && !matches!(&field.expr, Expr::Select(select) if select.test)
                && is_text != get_text_literal(other).is_some()
            {
                let hint = if is_text {
                    "is text: quote the value"
                } else {
                    "is not text: drop the quotes"
                };
                return Err(format!("{} {hint}", path.join(".")));
            }
        }
        Ok(())
    }
}
