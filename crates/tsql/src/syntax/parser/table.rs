//! Tables, their columns and constraints, and indexes.

use super::Parser;
use crate::catalog::definition::{
    ColumnDefinition, Constraint, ForeignKey, Identity, IndexDefinition, KeyColumn, Rule, TableDefinition,
};
use crate::error::{Error, Result};
use crate::syntax::{Alteration, SchemaStatement};
use crate::types::Collation;

const MAX_COLUMNS: usize = 1024;

/// Options that only say how SQL Server lays out or builds its pages.
const STORAGE_OPTIONS: [&str; 13] = [
    "PAD_INDEX",
    "FILLFACTOR",
    "STATISTICS_NORECOMPUTE",
    "STATISTICS_INCREMENTAL",
    "ALLOW_ROW_LOCKS",
    "ALLOW_PAGE_LOCKS",
    "OPTIMIZE_FOR_SEQUENTIAL_KEY",
    "SORT_IN_TEMPDB",
    "ONLINE",
    "MAXDOP",
    "DATA_COMPRESSION",
    "XML_COMPRESSION",
    "RESUMABLE",
];

impl Parser<'_> {
    pub(super) fn create_table(&mut self) -> Result<SchemaStatement> {
        let (name, definition) = (self.object_name()?, self.table_definition()?);
        self.storage().map(|()| SchemaStatement::CreateTable(name, definition))
    }

    pub(super) fn table_definition(&mut self) -> Result<TableDefinition> {
        let mut table = TableDefinition::default();
        // SQL Server allows a comma after the last element.
        self.list_in_parentheses(
            |parser| if parser.at(")") { Ok(()) } else { parser.table_element(&mut table) },
        )?;
        if table.columns.is_empty() {
            return Err(self.unexpected_at(self.next - 1));
        }
        Ok(table)
    }

    fn table_element(&mut self, table: &mut TableDefinition) -> Result<()> {
        self.refuse(&["PERIOD FOR"])?;
        if table.columns.len() + table.constraints.len() > 4 * MAX_COLUMNS
            || table.columns.len() > MAX_COLUMNS
        {
            return Err(
                Error::new(1702, "The table exceeds the maximum of 1024 columns.").at(self.position())
            );
        }
        if self.at("INDEX") {
            return self.inline_index(None).map(|index| table.indexes.push(index));
        }
        if !self.is_name_ahead(0) {
            return self.constraint(None).map(|constraint| table.constraints.push(constraint));
        }
        let mut column = self.column_head()?;
        while self.column_option(&mut column, table)? {}
        table.columns.push(column);
        Ok(())
    }

    fn column_head(&mut self) -> Result<ColumnDefinition> {
        let name = self.name()?;
        if self.at("AS") {
            return Err(self.unsupported("a computed column"));
        }
        let mut column = ColumnDefinition::new(name, self.data_type(1)?);
        let at = self.position();
        if let Some(collation) = self.after("COLLATE", Self::name)? {
            column.is_exact = Collation::named(&collation).map_err(|error| error.at(at))? == Collation::Exact;
        }
        Ok(column)
    }

    /// Whether there was one.
    fn column_option(&mut self, column: &mut ColumnDefinition, table: &mut TableDefinition) -> Result<bool> {
        self.refuse(&["GENERATED ALWAYS", "MASKED", "ENCRYPTED", "FILESTREAM"])?;
        if let Some(is_nullable) = self.choose(&[("NULL", true), ("NOT NULL", false)]) {
            column.is_nullable = is_nullable;
        } else if self.eat("IDENTITY") {
            let numbers = if self.at("(") { self.list_in_parentheses(Self::integer)? } else { vec![1, 1] };
            let [seed, step @ (..=-1 | 1..)] = numbers[..] else {
                return Err(self.unexpected_at(self.next - 1));
            };
            (column.identity, column.is_nullable) = (Some(Identity { seed, step }), false);
        } else if self.at("INDEX") {
            table.indexes.push(self.inline_index(Some(&column.name))?);
        } else if self.at_any(&[
            "CONSTRAINT",
            "PRIMARY",
            "UNIQUE",
            "CHECK",
            "FOREIGN",
            "REFERENCES",
            "DEFAULT",
        ]) {
            table.constraints.push(self.constraint(Some(&column.name))?);
        } else {
            return Ok(self.eat_any(&["ROWGUIDCOL", "SPARSE", "NOT FOR REPLICATION"]));
        }
        Ok(true)
    }

    /// `column` is the one in whose definition the constraint stands.
    fn constraint(&mut self, column: Option<&str>) -> Result<Constraint> {
        let name = self.after("CONSTRAINT", Self::name)?.unwrap_or_default();
        let rule = if let Some(is_primary) = self.choose(&[("PRIMARY KEY", true), ("UNIQUE", false)]) {
            self.eat_any(&["CLUSTERED", "NONCLUSTERED"]);
            let columns = self.key_columns(column)?;
            self.storage()?;
            if is_primary { Rule::PrimaryKey(columns) } else { Rule::Unique(columns) }
        } else if self.eat("CHECK") {
            self.eat("NOT FOR REPLICATION");
            let start = self.next;
            self.parenthesized(Self::condition)?;
            Rule::Check(self.text_since(start))
        } else if self.eat("DEFAULT") {
            let start = self.next;
            self.value()?;
            let value = self.text_since(start);
            let column = match column {
                Some(column) => column.to_owned(),
                None => self.expect("FOR").and_then(|()| self.name())?,
            };
            Rule::Default { column, value }
        } else {
            Rule::ForeignKey(self.foreign_key(column)?)
        };
        Ok(Constraint { name, rule })
    }

    fn foreign_key(&mut self, column: Option<&str>) -> Result<ForeignKey> {
        let mut columns = if self.eat("FOREIGN KEY") { self.optional_names()? } else { Vec::new() };
        if columns.is_empty() {
            columns.push(column.ok_or_else(|| self.unexpected())?.to_owned());
        }
        self.expect("REFERENCES")?;
        let parent = self.object_name()?;
        if parent.database.is_some() {
            return Err(Error::unsupported("a foreign key with a three-part name").at(parent.at));
        }
        let mut key = ForeignKey {
            columns,
            parent_schema: parent.schema_or_dbo().into(),
            parent: parent.name,
            parent_columns: self.optional_names()?,
            on_delete: "NO ACTION".into(),
            on_update: "NO ACTION".into(),
        };
        while let Some(is_delete) = self.choose(&[("ON DELETE", true), ("ON UPDATE", false)]) {
            self.refuse(&["SET DEFAULT"])?;
            let action = self.choose(&["NO ACTION", "CASCADE", "SET NULL"].map(|action| (action, action)));
            *if is_delete { &mut key.on_delete } else { &mut key.on_update } =
                action.ok_or_else(|| self.unexpected())?.into();
        }
        self.eat("NOT FOR REPLICATION");
        Ok(key)
    }

    fn key_columns(&mut self, column: Option<&str>) -> Result<Vec<KeyColumn>> {
        match column {
            Some(name) if !self.at("(") => Ok(vec![KeyColumn { name: name.into(), is_descending: false }]),
            _ => self.list_in_parentheses(|parser| {
                let name = parser.name()?;
                Ok(KeyColumn {
                    name,
                    is_descending: parser.choose(&[("ASC", false), ("DESC", true)]) == Some(true),
                })
            }),
        }
    }

    /// Skips storage options and filegroups, and refuses options that would change behaviour.
    fn storage(&mut self) -> Result<()> {
        loop {
            if self.at("WITH (") {
                self.advance();
                self.list_in_parentheses(|parser| {
                    if parser.eat_any(&STORAGE_OPTIONS) {
                        parser.expect("=")?;
                        parser.advance();
                        return Ok(());
                    }
                    match parser.eat_any(&[
                        "IGNORE_DUP_KEY = OFF",
                        "DROP_EXISTING = OFF",
                        "MEMORY_OPTIMIZED = OFF",
                    ]) {
                        true => Ok(()),
                        false => Err(parser.unsupported(format_args!("the option {}", parser.peek().text))),
                    }
                })?;
            } else if self.eat("WITH FILLFACTOR =") {
                self.integer()?;
            } else if self.eat_any(&["ON", "TEXTIMAGE_ON"]) {
                if !self.eat("PRIMARY")
                    && !["primary", "default"].contains(&&*self.name_or_string()?.to_lowercase())
                {
                    return Err(self.unsupported("a filegroup or partition scheme"));
                }
            } else {
                return Ok(());
            }
        }
    }

    fn inline_index(&mut self, column: Option<&str>) -> Result<IndexDefinition> {
        self.expect("INDEX")?;
        let (name, is_unique) = (self.name()?, self.eat("UNIQUE"));
        self.eat_any(&["CLUSTERED", "NONCLUSTERED"]);
        self.index_body(name, is_unique, column)
    }

    pub(super) fn create_index(&mut self) -> Result<SchemaStatement> {
        self.expect("CREATE")?;
        let is_unique = self.eat("UNIQUE");
        self.eat_any(&["CLUSTERED", "NONCLUSTERED"]);
        self.refuse(&["COLUMNSTORE"])?;
        self.expect("INDEX")?;
        let name = self.name()?;
        self.expect("ON")?;
        Ok(SchemaStatement::CreateIndex(self.object_name()?, self.index_body(name, is_unique, None)?))
    }

    fn index_body(&mut self, name: String, is_unique: bool, column: Option<&str>) -> Result<IndexDefinition> {
        self.refuse(&["COLUMNSTORE"])?;
        let columns = self.key_columns(column)?;
        let included = self.after("INCLUDE", Self::optional_names)?.unwrap_or_default();
        let filter = self.after("WHERE", |parser| {
            let start = parser.next;
            parser.condition().map(|_| parser.text_since(start))
        })?;
        self.storage().map(|()| IndexDefinition { name, is_unique, columns, included, filter })
    }

    pub(super) fn drop_index(&mut self) -> Result<SchemaStatement> {
        let (if_exists, at) = (self.eat("IF EXISTS"), self.position());
        let mut parts = self.name_parts()?;
        let name = parts.pop().unwrap_or_default();
        let table = match parts.is_empty() {
            true => self.expect("ON").and_then(|()| self.object_name())?,
            false => self.object_name_of(parts, at)?,
        };
        self.storage().map(|()| SchemaStatement::DropIndex { table, name, if_exists })
    }

    /// What follows `ALTER TABLE name`. `None` if it asks for what always holds.
    pub(super) fn alteration(&mut self) -> Result<Option<Alteration>> {
        self.refuse(&["WITH NOCHECK"])?;
        self.eat("WITH CHECK");
        Ok(Some(if self.eat("ADD") {
            let mut added = TableDefinition::default();
            self.list(|parser| parser.refuse(&["INDEX"]).and_then(|()| parser.table_element(&mut added)))?;
            Alteration::Add {
                columns: added.columns,
                constraints: added.constraints,
                fills_nullable: self.eat("WITH VALUES"),
            }
        } else if self.eat("ALTER COLUMN") {
            let mut column = self.column_head()?;
            column.is_nullable = self.choose(&[("NULL", true), ("NOT NULL", false)]) != Some(false);
            Alteration::AlterColumn(column)
        } else if self.eat("DROP COLUMN") {
            Alteration::DropColumns { if_exists: self.eat("IF EXISTS"), names: self.list(Self::name)? }
        } else if self.eat_any(&["DROP CONSTRAINT", "DROP"]) {
            Alteration::DropConstraints { if_exists: self.eat("IF EXISTS"), names: self.list(Self::name)? }
        } else if self.eat("CHECK CONSTRAINT") {
            return if self.eat("ALL") { Ok(None) } else { self.list(Self::name).map(|_| None) };
        } else {
            return Err(self.unsupported(format_args!("ALTER TABLE … {}", self.peek().text)));
        }))
    }
}
