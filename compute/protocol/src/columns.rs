//! The columns of an output, as users list them: `cust,total:decimal(12,2)`.

use arrow_schema::{DataType, TimeUnit};

use crate::excerpt::excerpt;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: Vec<u8>,
    /// The column's type, which only Parquet uses.
    pub kind: DataType,
}

impl Column {
    pub fn text(name: &str) -> Column {
        Column { name: name.into(), kind: DataType::Utf8 }
    }

    pub fn integer(name: &str) -> Column {
        Column { name: name.into(), kind: DataType::Int64 }
    }
}

pub(crate) fn parse(list: &str) -> Result<Vec<Column>, String> {
    let (mut columns, mut depth) = (Vec::<Column>::new(), 0);
    let separates = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    for item in list.split(separates).filter(|_| !list.trim().is_empty()) {
        let (name, kind) = item.rsplit_once(':').unwrap_or((item, "string"));
        let name = name.trim();
        if name.is_empty() || columns.iter().any(|earlier| earlier.name == name.as_bytes()) {
            return Err(format!("the name {name:?} is empty or is given twice"));
        }
        let kind = data_type(&kind.replace(' ', "").to_ascii_lowercase()).ok_or_else(|| {
            format!(
                "{kind:?} is no type; they are string, int, double, bool, date, timestamp, \
                 timestamptz and decimal(DIGITS,SCALE)"
            )
        })?;
        columns.push(Column { name: name.into(), kind });
    }
    Ok(columns)
}

fn data_type(name: &str) -> Option<DataType> {
    Some(match name {
        "string" | "text" | "varchar" => DataType::Utf8,
        "int" | "integer" | "int64" | "bigint" | "long" => DataType::Int64,
        "double" | "float" | "float64" => DataType::Float64,
        "bool" | "boolean" => DataType::Boolean,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => {
            let (digits, scale) =
                name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (digits, scale) = (digits.parse::<u8>().ok()?, scale.parse::<u8>().ok()?);
            let is_valid = (1..=38).contains(&digits) && scale <= digits;
            is_valid.then_some(DataType::Decimal128(digits, scale as i8))?
        }
    })
}

/// For each column that the user has `listed`, its index among the columns that the job has
/// `written`. Returns `None` if the columns stay in the job's order, perhaps under new names.
///
/// Columns are matched by name before position, since the user may not know the job's order.
pub fn sources(listed: &[Column], written: &[Column]) -> Result<Option<Vec<usize>>, String> {
    let find = |column: &Column| {
        let exact = written.iter().position(|own| own.name == column.name);
        exact.or_else(|| {
            written.iter().position(|own| own.name.trim_ascii().eq_ignore_ascii_case(&column.name))
        })
    };
    let found: Vec<_> = listed.iter().map(find).collect();
    let is_in_place = listed.len() == written.len()
        && found.iter().enumerate().all(|(at, index)| index.is_none_or(|index| index == at));
    if listed.is_empty() || written.is_empty() || is_in_place {
        return Ok(None);
    }
    let names = Vec::from_iter(written.iter().map(|column| excerpt(&column.name))).join(", ");
    let picks: Option<_> = found.into_iter().collect();
    picks
        .map(Some)
        .ok_or(format!("--output-columns must choose from {names}, or rename all in that order"))
}
