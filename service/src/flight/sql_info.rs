//! What Flight SQL clients are told about the server. JDBC asks for much of it, and fails on what is missing.

use std::collections::BTreeMap;

use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{
    Nullable, Searchable, SqlInfo, SqlNullOrdering, SqlSupportedCaseSensitivity, SqlSupportedTransaction, XdbcDataType,
};

const NO_LIMIT: i64 = 0;
/// Each bit stands for the value of that number in the protocol's enum for the question.
const BITMASKS: [(SqlInfo, i32); 11] = [
    (SqlInfo::SqlSupportedGroupBy, 0b11),
    (SqlInfo::SqlSupportedGrammar, 0b1),
    (SqlInfo::SqlAnsi92SupportedLevel, 0b1),
    (SqlInfo::SqlOuterJoinsSupportLevel, 0b10),
    (SqlInfo::SqlSchemasSupportedActions, 0),
    (SqlInfo::SqlCatalogsSupportedActions, 0),
    (SqlInfo::SqlSupportedPositionedCommands, 0),
    (SqlInfo::SqlSupportedSubqueries, 0b1111),
    (SqlInfo::SqlSupportedUnions, 0b11),
    (SqlInfo::SqlSupportedTransactionsIsolationLevels, 0b1),
    (SqlInfo::SqlSupportedResultSetTypes, 0b10),
];

/// The answers to GetSqlInfo.
pub fn server() -> Result<SqlInfoData> {
    let mut info = SqlInfoDataBuilder::new();
    let texts = [
        (SqlInfo::FlightSqlServerName, "snapflight"),
        (SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlInfo::SqlIdentifierQuoteChar, "`"),
        (SqlInfo::SqlSearchStringEscape, "\\"),
        (SqlInfo::SqlExtraNameCharacters, "$"),
        (SqlInfo::SqlSchemaTerm, "database"),
        (SqlInfo::SqlCatalogTerm, "source"),
        (SqlInfo::SqlProcedureTerm, "procedure"),
    ];
    texts.into_iter().for_each(|(name, value)| info.append(name, value));
    let supported = [
        SqlInfo::SqlDdlTable,
        SqlInfo::FlightSqlServerSql,
        SqlInfo::SqlAllTablesAreSelectable,
        SqlInfo::SqlCatalogAtStart,
        SqlInfo::SqlNullPlusNullIsNull,
        SqlInfo::SqlSupportsColumnAliasing,
        SqlInfo::SqlSupportsTableCorrelationNames,
        SqlInfo::SqlSupportsExpressionsInOrderBy,
        SqlInfo::SqlSupportsOrderByUnrelated,
        SqlInfo::SqlSupportsLikeEscapeClause,
        SqlInfo::SqlCorrelatedSubqueriesSupported,
        SqlInfo::SqlSupportsNonNullableColumns,
    ];
    supported.into_iter().for_each(|name| info.append(name, true));
    let unsupported = [
        SqlInfo::FlightSqlServerSubstrait,
        SqlInfo::FlightSqlServerCancel,
        SqlInfo::SqlDdlCatalog,
        SqlInfo::SqlDdlSchema,
        SqlInfo::FlightSqlServerReadOnly,
        SqlInfo::SqlTransactionsSupported,
        SqlInfo::SqlSavepointsSupported,
        SqlInfo::SqlBatchUpdatesSupported,
        SqlInfo::SqlNamedParametersSupported,
        SqlInfo::SqlStoredProceduresSupported,
        SqlInfo::SqlSelectForUpdateSupported,
        SqlInfo::SqlSupportsDifferentTableCorrelationNames,
        SqlInfo::SqlSupportsIntegrityEnhancementFacility,
        SqlInfo::SqlMaxRowSizeIncludesBlobs,
        SqlInfo::SqlDataDefinitionCausesTransactionCommit,
        SqlInfo::SqlDataDefinitionsInTransactionsIgnored,
        SqlInfo::SqlLocatorsUpdateCopy,
        SqlInfo::SqlStoredFunctionsUsingCallSyntaxSupported,
    ];
    unsupported.into_iter().for_each(|name| info.append(name, false));
    for name in [
        SqlInfo::SqlKeywords,
        SqlInfo::SqlNumericFunctions,
        SqlInfo::SqlStringFunctions,
        SqlInfo::SqlSystemFunctions,
        SqlInfo::SqlDatetimeFunctions,
    ] {
        info.append(name, Vec::<String>::new());
    }
    info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    info.append(SqlInfo::SqlNullOrdering, SqlNullOrdering::SqlNullsSortedLow as i32);
    for name in [SqlInfo::SqlIdentifierCase, SqlInfo::SqlQuotedIdentifierCase] {
        info.append(name, SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32);
    }
    for (name, bits) in BITMASKS {
        info.append(name, bits);
    }
    for limit in (SqlInfo::SqlMaxBinaryLiteralLength as u32..=SqlInfo::SqlMaxUsernameLength as u32)
        .filter(|number| *number != SqlInfo::SqlMaxRowSizeIncludesBlobs as u32)
    {
        info.append(limit, NO_LIMIT);
    }
    // The protocol has 32 bits for this, and the JDBC driver reads only 64.
    info.append(SqlInfo::SqlDefaultTransactionIsolation, 0_i64);
    info.append(SqlInfo::SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    info.build()
}

/// The answers to GetXdbcTypeInfo.
pub fn types() -> Result<XdbcTypeInfoData> {
    let all = [
        ("INT", XdbcDataType::XdbcInteger),
        ("BIGINT", XdbcDataType::XdbcBigint),
        ("DECIMAL", XdbcDataType::XdbcDecimal),
        ("FLOAT", XdbcDataType::XdbcReal),
        ("DOUBLE", XdbcDataType::XdbcDouble),
        ("DATE", XdbcDataType::XdbcDate),
        ("DATETIME", XdbcDataType::XdbcTimestamp),
        ("TEXT", XdbcDataType::XdbcVarchar),
        ("BLOB", XdbcDataType::XdbcVarbinary),
        ("BOOLEAN", XdbcDataType::XdbcBit),
    ];
    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type) in all {
        types.append(XdbcTypeInfo {
            type_name: name.into(),
            data_type,
            sql_data_type: data_type,
            nullable: Nullable::NullabilityNullable,
            searchable: Searchable::Full,
            case_sensitive: data_type == XdbcDataType::XdbcVarchar,
            ..XdbcTypeInfo::default()
        });
    }
    types.build()
}
