//! Filling in a template.

use std::collections::HashMap;

use rowtide_model::tsql::{SqlValue, bracketed};

use crate::bind::{Binder, coerce};
use crate::error::{Error, Result};
use crate::linked::{self, MAX_PARAMETERS, Shipment};
use crate::syntax::{self, ExprKind, ObjectName, PassThrough, Piece, Template, same_name};
use crate::tree::Expr;
use crate::types::NVARCHAR_MAX;

impl Binder<'_> {
    /// `None` if some of it cannot go to the template's server. With `copies`, a table that is
    /// elsewhere is listed there, and stands in the text as [`linked::copy_name`].
    pub(super) fn render(
        &mut self,
        template: &Template,
        mut copies: Option<&mut Vec<ObjectName>>,
    ) -> Result<Option<Shipment>> {
        let server = self.text_now(&template.server)?;
        let mut shipment = Shipment { server, text: String::new(), parameters: Vec::new() };
        // GROUP BY must find the very parameter that the select list has.
        let mut names = HashMap::new();
        for piece in &template.pieces {
            let text = match piece {
                Piece::Text(text) => Some(text.clone()),
                Piece::Value(value, written) => self.named_value(value, written, &mut names, &mut shipment),
                Piece::Table { name, .. } if is_on(name, &shipment.server) => Some(linked::name_there(name)),
                Piece::Table { name, needs_alias } => copies.as_mut().map(|copies| {
                    copies.push(name.clone());
                    linked::copy_name(copies.len() - 1) + &alias(*needs_alias, &name.name)
                }),
                Piece::PassThrough { query, needs_alias } => {
                    let own_name = format!("openquery{}", shipment.text.len());
                    let text = self.derived_table(query, template, &mut shipment)?;
                    text.map(|text| format!("({text}){} ", alias(*needs_alias, &own_name)))
                }
            };
            let Some(text) = text else { return Ok(None) };
            shipment.append(&text);
        }
        Ok(Some(shipment).filter(|shipment| shipment.parameters.len() <= MAX_PARAMETERS))
    }

    fn named_value<'t>(
        &mut self,
        value: &syntax::Expr,
        written: &'t str,
        names: &mut HashMap<&'t str, String>,
        shipment: &mut Shipment,
    ) -> Option<String> {
        if !names.contains_key(written) {
            // A function of a column does not bind, since the statement's own sources are not in scope.
            names.insert(written, shipment.add(self.computed_beforehand(value).ok()??));
        }
        names.get(written).cloned()
    }

    fn derived_table(
        &mut self,
        query: &PassThrough,
        template: &Template,
        shipment: &mut Shipment,
    ) -> Result<Option<String>> {
        if !same_name(&self.text_now(&query.server)?, &shipment.server) {
            return Ok(None);
        }
        let (text, names) = self.pass_through_text(query, shipment)?;
        let lower = text.to_lowercase();
        let may_be_captured = template.ctes.iter().any(|cte| lower.contains(cte));
        Ok(syntax::as_derived_table(&text, &names).filter(|_| !may_be_captured))
    }

    /// The text with a name for each `?`, and those names. Their values are added to `shipment`.
    pub(super) fn pass_through_text(
        &mut self,
        query: &PassThrough,
        shipment: &mut Shipment,
    ) -> Result<(String, Vec<String>)> {
        let mut names = Vec::new();
        for argument in &query.arguments {
            names.push(shipment.add(self.computed_beforehand(argument)?.ok_or_else(depends_on_row)?));
        }
        Ok((syntax::name_parameters(&self.text_now(&query.text)?, &names)?, names))
    }

    /// `None` if it depends on a row.
    pub(super) fn computed_beforehand(&mut self, value: &syntax::Expr) -> Result<Option<Expr>> {
        let value = self.expr(value)?;
        let value = if value.is_row_free() { self.hosted(value)? } else { value };
        Ok(Some(value).filter(|value| !value.varies))
    }

    /// What a literal or a variable holds while the statement is being planned.
    pub(super) fn text_now(&mut self, value: &syntax::Expr) -> Result<String> {
        self.needs.is_for_once |= !matches!(value.kind, ExprKind::Literal(..));
        let value = coerce(self.computed_beforehand(value)?.ok_or_else(depends_on_row)?, NVARCHAR_MAX)?;
        match self.session.evaluate(&value, &[])? {
            SqlValue::Text(text) => Ok(text),
            _ => Err(Error::new(7202, "Neither the server nor the text of OPENQUERY can be NULL.")),
        }
    }
}

fn is_on(name: &ObjectName, server: &str) -> bool {
    name.server.as_deref().is_some_and(|own| same_name(own, server))
}

fn alias(is_needed: bool, name: &str) -> String {
    if is_needed { format!(" AS {}", bracketed(name)) } else { String::new() }
}

fn depends_on_row() -> Error {
    Error::unsupported("OPENQUERY with an argument that depends on a row")
}
