//! The procedures behind ODBC's and JDBC's catalog calls.

use rowtide_model::tsql::{COLLATION, SqlType, SqlValue};

use super::functions::with_named;
use super::indexes;
use super::information_schema::{stored_default, yes_or_no};
use super::objects::{self, Listed, TABLE};
use super::sizes::{Sizes, all_types};
use super::tables::collation_name;
use crate::catalog::{Column, Generated};
use crate::error::{Error, Result};
use crate::extension::{ProcedureCall, Rows};
use crate::functions::like;
use crate::syntax::same_name;
use crate::system::{Given, SystemProcedure, row};
use crate::types::{self, Family, family};

const STATISTICS_PARAMETERS: &str =
    "@table_name sysname, @table_owner sysname = NULL, @table_qualifier sysname = NULL,
    @index_name sysname = '%', @is_unique char(1) = 'N', @accuracy char(1) = 'Q'";
const TYPE_PARAMETERS: &str = "@data_type int = 0, @ODBCVer tinyint = 2";

pub const PROCEDURES: &[SystemProcedure] = &[
    SystemProcedure { name: "sp_databases", parameters: "", run: databases },
    SystemProcedure {
        name: "sp_tables",
        parameters: "@table_name nvarchar(384) = NULL, @table_owner nvarchar(384) = NULL,
            @table_qualifier sysname = NULL, @table_type varchar(100) = NULL, @fUsePattern bit = 1",
        run: tables,
    },
    SystemProcedure {
        name: "sp_columns",
        parameters:
            "@table_name nvarchar(384), @table_owner nvarchar(384) = NULL, @table_qualifier sysname = NULL,
            @column_name nvarchar(384) = NULL, @ODBCVer int = 2",
        run: short_columns,
    },
    SystemProcedure {
        name: "sp_columns_100",
        parameters:
            "@table_name nvarchar(384), @table_owner nvarchar(384) = NULL, @table_qualifier sysname = NULL,
            @column_name nvarchar(384) = NULL, @NameScope int = 0, @ODBCVer int = 2, @fUsePattern bit = 1",
        run: long_columns,
    },
    SystemProcedure {
        name: "sp_pkeys",
        parameters: "@table_name sysname, @table_owner sysname = NULL, @table_qualifier sysname = NULL",
        run: primary_keys,
    },
    SystemProcedure { name: "sp_statistics", parameters: STATISTICS_PARAMETERS, run: statistics },
    SystemProcedure { name: "sp_statistics_100", parameters: STATISTICS_PARAMETERS, run: statistics },
    SystemProcedure { name: "sp_datatype_info", parameters: TYPE_PARAMETERS, run: type_info },
    SystemProcedure { name: "sp_datatype_info_100", parameters: TYPE_PARAMETERS, run: type_info },
    SystemProcedure { name: "sp_tablecollations_100", parameters: "@object nvarchar(4000)", run: collations },
];

const TABLE_NAME: &str = "TABLE_QUALIFIER sysname, TABLE_OWNER sysname, TABLE_NAME sysname";

const COLUMN: &str = "COLUMN_NAME sysname, DATA_TYPE smallint, TYPE_NAME sysname, PRECISION int, LENGTH int,
    SCALE smallint, RADIX smallint, NULLABLE smallint, REMARKS varchar(254), COLUMN_DEF nvarchar(4000),
    SQL_DATA_TYPE smallint, SQL_DATETIME_SUB smallint, CHAR_OCTET_LENGTH int, ORDINAL_POSITION int,
    IS_NULLABLE varchar(254)";

const MORE_OF_COLUMN: &str = "SS_IS_SPARSE smallint, SS_IS_COLUMN_SET smallint, SS_IS_COMPUTED smallint,
    SS_IS_IDENTITY smallint, SS_UDT_CATALOG_NAME sysname, SS_UDT_SCHEMA_NAME sysname,
    SS_UDT_ASSEMBLY_TYPE_NAME nvarchar(4000), SS_XML_SCHEMACOLLECTION_CATALOG_NAME sysname,
    SS_XML_SCHEMACOLLECTION_SCHEMA_NAME sysname, SS_XML_SCHEMACOLLECTION_NAME sysname";

const INDEX: &str = "NON_UNIQUE smallint, INDEX_QUALIFIER sysname, INDEX_NAME sysname, TYPE smallint,
    SEQ_IN_INDEX smallint, COLUMN_NAME sysname, COLLATION char(1), CARDINALITY int, PAGES int,
    FILTER_CONDITION varchar(128)";

const TYPE: &str = "TYPE_NAME sysname, DATA_TYPE smallint, PRECISION int, LITERAL_PREFIX varchar(32),
    LITERAL_SUFFIX varchar(32), CREATE_PARAMS varchar(32), NULLABLE smallint, CASE_SENSITIVE smallint,
    SEARCHABLE smallint, UNSIGNED_ATTRIBUTE smallint, MONEY smallint, AUTO_INCREMENT smallint,
    LOCAL_TYPE_NAME sysname, MINIMUM_SCALE smallint, MAXIMUM_SCALE smallint, SQL_DATA_TYPE smallint,
    SQL_DATETIME_SUB smallint, NUM_PREC_RADIX int, INTERVAL_PRECISION smallint, USERTYPE smallint";

/// A type as ODBC describes it.
struct Odbc {
    code: i32,
    /// The code that stands for all dates and times, and which of them this is.
    verbose: (i32, Option<i32>),
    /// Zero for `max`.
    precision: i64,
    length: i64,
}

impl Odbc {
    fn of(sql_type: SqlType, version: &SqlValue) -> Odbc {
        let (sizes, is_old) = (Sizes::of(sql_type), version.int() < Some(3));
        let code = match sql_type {
            SqlType::Bit => -7,
            SqlType::TinyInt => -6,
            SqlType::SmallInt => 5,
            SqlType::Int => 4,
            SqlType::BigInt => -5,
            SqlType::Real => 7,
            SqlType::Float => 6,
            SqlType::Decimal { .. } | SqlType::SmallMoney | SqlType::Money => 3,
            SqlType::Char(_) => 1,
            SqlType::VarChar(_) => 12,
            SqlType::NChar(_) => -8,
            SqlType::NVarChar(_) => -9,
            SqlType::Binary(_) => -2,
            SqlType::VarBinary(_) => -3,
            SqlType::Date if is_old => 9,
            SqlType::Date => 91,
            SqlType::Time(_) => -154,
            SqlType::DateTimeOffset(_) => -155,
            SqlType::UniqueIdentifier => -11,
            _ if is_old => 11,
            _ => 93,
        };
        let (verbose, length) = match family(sql_type) {
            Family::Date => ((9, Some(1)), 6),
            Family::DateTime => ((9, Some(3)), 16),
            Family::Time => ((code, Some(0)), 12),
            Family::Offset => ((code, Some(0)), 20),
            Family::Exact => ((code, None), i64::from(sizes.precision) + 2),
            _ => ((code, None), sizes.bytes.max(0)),
        };
        let precision = if sql_type == SqlType::UniqueIdentifier { 36 } else { sizes.precision.into() };
        Odbc { code, verbose, precision: sizes.characters.unwrap_or(precision).max(0), length }
    }
}

/// NULL matches all. `is_pattern` is `@fUsePattern`.
fn matches(name: &str, wanted: &SqlValue, is_pattern: bool) -> bool {
    wanted.name().is_none_or(|wanted| if is_pattern { like(name, wanted) } else { same_name(name, wanted) })
}

/// The tables and views that the first three arguments choose.
fn chosen(call: &mut ProcedureCall, is_pattern: bool) -> Result<Vec<Listed>> {
    let [name, owner, qualifier] = call.given();
    if !matches(&call.session.database, &qualifier, false) {
        return Err(Error::new(
            15250,
            "The database name of the object qualifier must be that of the current database.",
        ));
    }
    objects::tables_and_views(
        call.session,
        |own| matches(own, &owner, is_pattern),
        |own| matches(own, &name, is_pattern),
    )
}

fn databases(call: &mut ProcedureCall) -> Result<i32> {
    let mut databases = call.session.databases()?;
    databases.sort_by_key(|(_, name)| name.to_lowercase());
    let rows = databases.iter().map(|(_, name)| row![name, (), ()]);
    call.answer("DATABASE_NAME sysname, DATABASE_SIZE int, REMARKS varchar(254)", rows.collect())
}

fn tables(call: &mut ProcedureCall) -> Result<i32> {
    let [name, owner, qualifier, kinds, is_pattern] = call.given();
    // With empty names, a lone % asks for all qualifiers, owners or types.
    let rows = match [&name, &owner, &qualifier, &kinds].map(Given::text) {
        [Some(""), Some(""), Some("%"), _] => {
            call.session.databases()?.iter().map(|(_, name)| row![name, (), (), (), ()]).collect()
        }
        [Some(""), Some("%"), Some(""), _] => {
            objects::schemas(call.session)?.iter().map(|(_, name)| row![(), name, (), (), ()]).collect()
        }
        [Some(""), Some(""), Some(""), Some("%")] => {
            ["TABLE", "VIEW"].map(|kind| row![(), (), (), kind, ()]).into()
        }
        [.., kinds] => {
            let (all, mut rows) = (chosen(call, is_pattern.flag() != Some(false))?, Rows::new());
            let is_asked = |kind: &&str| {
                kinds.is_none_or(|list| {
                    list.split(',').any(|asked| like(kind, asked.trim_matches([' ', '\'', '"'])))
                })
            };
            for kind in ["TABLE", "VIEW"].into_iter().filter(is_asked) {
                let own = all.iter().filter(|object| (object.kind == TABLE) == (kind == "TABLE"));
                rows.extend(
                    own.map(|object| row![*call.session.database, object.schema, object.name, kind, ()]),
                );
            }
            rows
        }
    };
    call.answer(&format!("{TABLE_NAME}, TABLE_TYPE varchar(32), REMARKS varchar(254)"), rows)
}

/// `more` gives the columns between `IS_NULLABLE` and the last.
fn column_rows(
    call: &mut ProcedureCall,
    version: &SqlValue,
    is_pattern: bool,
    more: fn(&Column) -> Vec<SqlValue>,
) -> Result<Rows> {
    let mut rows = Rows::new();
    for object in chosen(call, is_pattern)? {
        let columns = object.columns(call.session)?.into_iter().zip(1_i32..);
        for (column, place) in
            columns.filter(|(column, _)| matches(&column.name, &call.arguments[3], is_pattern))
        {
            let (odbc, sizes) = (Odbc::of(column.sql_type, version), Sizes::of(column.sql_type));
            let type_name =
                format!("{}{}", column.sql_type.name(), if column.is_identity() { " identity" } else { "" });
            let parts = [
                row![*call.session.database, object.schema, object.name, column.name, odbc.code, type_name],
                row![
                    odbc.precision,
                    odbc.length,
                    sizes.numeric_scale().or(sizes.second_digits()),
                    sizes.radix
                ],
                row![column.is_nullable, (), stored_default(&column), odbc.verbose.0, odbc.verbose.1],
                row![sizes.characters.map(|_| odbc.length), place, yes_or_no(column.is_nullable)],
                more(&column),
                row![types::system_type_id(column.sql_type)],
            ];
            rows.push(parts.concat());
        }
    }
    Ok(rows)
}

fn short_columns(call: &mut ProcedureCall) -> Result<i32> {
    let [.., version] = call.given::<5>();
    let rows = column_rows(call, &version, true, |_| Vec::new())?;
    call.answer(&format!("{TABLE_NAME}, {COLUMN}, SS_DATA_TYPE tinyint"), rows)
}

fn long_columns(call: &mut ProcedureCall) -> Result<i32> {
    let [.., version, is_pattern] = call.given::<7>();
    let rows = column_rows(call, &version, is_pattern.flag() != Some(false), |column| {
        row![
            0,
            0,
            matches!(column.generated, Generated::Computed),
            column.is_identity(),
            (),
            (),
            (),
            (),
            (),
            ()
        ]
    })?;
    call.answer(&format!("{TABLE_NAME}, {COLUMN}, {MORE_OF_COLUMN}, SS_DATA_TYPE tinyint"), rows)
}

/// With no owner, the table is that of `dbo`.
fn one_table(call: &mut ProcedureCall) -> Result<Option<std::sync::Arc<crate::catalog::Table>>> {
    if call.arguments[1].is_null() {
        call.arguments[1] = "dbo".into();
    }
    let name = call.arguments[0].name().unwrap_or_default().to_owned();
    let all = chosen(call, false)?
        .into_iter()
        .filter(|object| object.kind == TABLE && same_name(&object.name, &name));
    all.min_by_key(|object| object.name != name).map_or(Ok(None), |object| object.table(call.session))
}

fn primary_keys(call: &mut ProcedureCall) -> Result<i32> {
    let mut rows = Rows::new();
    if let Some(table) = one_table(call)?
        && let Some(index) = indexes::unique(&table).into_iter().find(|index| index.is_primary)
    {
        for (part, place) in index.key.iter().zip(1_i32..) {
            let column = &table.columns[part.position].name;
            rows.push(row![*table.database, table.entry.schema, table.entry.name, column, place, index.name]);
        }
    }
    call.answer(&format!("{TABLE_NAME}, COLUMN_NAME sysname, KEY_SEQ smallint, PK_NAME sysname"), rows)
}

fn statistics(call: &mut ProcedureCall) -> Result<i32> {
    let [.., name, only_unique] = call.given::<5>();
    let (only_unique, mut rows) =
        (only_unique.text().is_some_and(|answer| same_name(answer, "Y")), Rows::new());
    if let Some(table) = one_table(call)? {
        let own = row![*table.database, table.entry.schema, table.entry.name];
        rows.push([own.clone(), row![(), (), (), 0, (), (), (), (), (), ()]].concat());
        let all = indexes::of(call.session, &table)?;
        for index in
            all.iter().filter(|index| (index.is_unique || !only_unique) && matches(&index.name, &name, true))
        {
            let of_index =
                row![!index.is_unique, table.entry.name, index.name, if index.is_primary { 1 } else { 3 }];
            for (part, place) in index.key.iter().zip(1_i32..) {
                let (column, order) =
                    (&table.columns[part.position].name, if part.is_descending { "D" } else { "A" });
                rows.push(
                    [own.clone(), of_index.clone(), row![place, column, order, (), (), index.filter]]
                        .concat(),
                );
            }
        }
    }
    call.answer(&format!("{TABLE_NAME}, {INDEX}"), rows)
}

fn type_row(sql_type: SqlType, odbc: &Odbc) -> Vec<SqlValue> {
    let (name, sizes, is_money) = (sql_type.name(), Sizes::of(sql_type), types::is_money(sql_type));
    let (prefix, suffix) = match family(sql_type) {
        Family::Bit | Family::Integer | Family::Exact | Family::Float => (is_money.then_some("$"), None),
        Family::Binary => (Some("0x"), None),
        _ => (Some(if types::is_national(sql_type) { "N'" } else { "'" }), Some("'")),
    };
    let parameters = match sql_type {
        SqlType::Decimal { .. } => Some("precision,scale"),
        SqlType::Time(_) | SqlType::DateTime2(_) | SqlType::DateTimeOffset(_) => Some("scale"),
        _ if types::is_fixed_length(sql_type) => Some("length"),
        _ => sizes.characters.map(|_| "max length"),
    };
    let searchable = if types::is_text(sql_type) || types::is_temporal(sql_type) { 3 } else { 2 };
    let most_scale = sizes.numeric_scale().or(sql_type.second_digits());
    let least_scale = most_scale.map(|scale| if parameters.is_some() { 0 } else { scale });
    let parts = [
        row![name, odbc.code, odbc.precision, prefix, suffix, parameters, 1, 0, searchable],
        row![sizes.radix.map(|_| sql_type == SqlType::TinyInt), is_money, sizes.radix.map(|_| 0), name],
        row![least_scale, most_scale, odbc.verbose.0, odbc.verbose.1, sizes.radix, (), 0],
    ];
    parts.concat()
}

fn type_info(call: &mut ProcedureCall) -> Result<i32> {
    let [wanted, version] = call.given();
    let described = all_types().map(|sql_type| (sql_type, Odbc::of(sql_type, &version)));
    let chosen = described.filter(|(_, odbc)| [0, odbc.code.into()].contains(&wanted.int().unwrap_or(0)));
    call.answer(TYPE, chosen.map(|(sql_type, odbc)| type_row(sql_type, &odbc)).collect())
}

/// Bulk copy asks how to encode each column's text.
fn collations(call: &mut ProcedureCall) -> Result<i32> {
    let columns = with_named(call.session, &call.arguments[0], |session, object| object.columns(session))?;
    let rows = columns.iter().map(|column| {
        let name = collation_name(column);
        row![column.id, column.name, SqlValue::from(name.map(|_| &COLLATION[..])), name]
    });
    call.answer("colid int, name sysname, tds_collation binary(5), collation sysname", rows.collect())
}
