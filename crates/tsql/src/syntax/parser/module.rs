//! Procedures, views and functions.

use super::Parser;
use crate::error::Result;
use crate::syntax::{Cte, Module, ModuleBody, ObjectKind, Parameter, Query, Statement};

impl Parser<'_> {
    pub(super) fn module(&mut self, kind: ObjectKind, may_create: bool, may_alter: bool) -> Result<Module> {
        let name = self.object_name()?;
        if name.is_temporary() {
            return Err(self.unsupported(format_args!("a temporary {}", kind.name())));
        }
        let body = match kind {
            ObjectKind::Procedure => self.procedure()?,
            ObjectKind::View => self.view()?,
            _ => self.function()?,
        };
        while self.eat(";") {}
        if self.at_end() { Ok(Module { name, may_create, may_alter, body }) } else { Err(self.unexpected()) }
    }

    pub(super) fn parameters(&mut self) -> Result<()> {
        if self.at_variable() {
            self.program.parameters = self.list(Self::parameter)?;
        }
        Ok(())
    }

    fn parameter(&mut self) -> Result<Parameter> {
        let name = self.variable_name()?;
        self.eat("AS");
        let sql_type = self.data_type(1)?;
        self.declare(name, sql_type)?;
        self.eat("NULL");
        let default = self.after("=", Self::constant)?;
        self.eat("READONLY");
        Ok(Parameter { default, is_output: self.eat_any(&["OUTPUT", "OUT"]) })
    }

    fn module_options(&mut self) -> Result<()> {
        let option = |parser: &mut Self| match parser.eat_any(&[
            "RECOMPILE",
            "SCHEMABINDING",
            "EXECUTE AS CALLER",
            "CALLED ON NULL INPUT",
        ]) {
            true => Ok(()),
            false if parser.at_any(&["EXECUTE", "EXEC"]) => Err(parser.unsupported("EXECUTE AS")),
            false => Err(parser.unsupported(format_args!("the option {}", parser.peek().text))),
        };
        self.after("WITH", |parser| parser.list(option)).map(drop)
    }

    fn procedure(&mut self) -> Result<ModuleBody> {
        if self.at("(") { self.parenthesized(Self::parameters) } else { self.parameters() }?;
        self.module_options()?;
        self.expect("AS")?;
        self.refuse(&["EXTERNAL NAME"])?;
        Ok(ModuleBody::Procedure(self.statements()))
    }

    fn view(&mut self) -> Result<ModuleBody> {
        let columns = self.optional_names()?;
        self.module_options()?;
        self.expect("AS")?;
        let (ctes, query) = self.module_query()?;
        self.refuse(&["WITH CHECK OPTION"]).map(|()| ModuleBody::View { columns, ctes, query })
    }

    fn module_query(&mut self) -> Result<(Vec<Cte>, Query)> {
        if self.at("( WITH") {
            return self.parenthesized(Self::module_query);
        }
        Ok((self.after("WITH", Self::ctes)?.unwrap_or_default(), self.subquery()?))
    }

    fn function(&mut self) -> Result<ModuleBody> {
        self.parenthesized(Self::parameters)?;
        self.expect("RETURNS")?;
        if self.eat("TABLE") {
            self.module_options()?;
            self.eat("AS");
            self.expect("RETURN")?;
            return self.module_query().map(|(ctes, query)| ModuleBody::InlineFunction { ctes, query });
        }
        if self.at_variable() {
            let name = self.advance();
            self.table_variable(name)?;
            return Ok(ModuleBody::TableFunction { returns: name.into(), statements: self.function_body()? });
        }
        Ok(ModuleBody::ScalarFunction { returns: self.data_type(1)?, statements: self.function_body()? })
    }

    fn function_body(&mut self) -> Result<Vec<Statement>> {
        self.module_options()?;
        self.eat("AS");
        self.expect("BEGIN")?;
        let statements = self.statements();
        self.expect("END").map(|()| statements)
    }
}
