use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use ethnum::I256;

/// An exact number of up to 38 digits: `units` × 10<sup>-`scale`</sup>.
///
/// Arithmetic takes the scale of its result, because T-SQL derives that from the operands' types.
/// It gives `None` past 38 digits. Equality and order are by value, so 1.0 equals 1.00.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decimal {
    units: i128,
    scale: u8,
}

impl Decimal {
    pub const MAX_PRECISION: u8 = 38;

    pub fn new(units: i128, scale: u8) -> Option<Decimal> {
        const LIMIT: u128 = 10_u128.pow(Decimal::MAX_PRECISION as u32);
        (units.unsigned_abs() < LIMIT && scale <= Decimal::MAX_PRECISION).then_some(Decimal { units, scale })
    }

    pub fn units(self) -> i128 {
        self.units
    }

    pub fn scale(self) -> u8 {
        self.scale
    }

    /// The smallest precision that holds the value at its scale, as for a literal.
    pub fn precision(self) -> u8 {
        let digits = self.units.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1);
        digits.max(self.scale)
    }

    /// Rounds half away from zero.
    pub fn rescale(self, scale: u8) -> Option<Decimal> {
        if scale == self.scale { Some(self) } else { narrow(self.units.into(), self.scale, scale) }
    }

    /// The value as a `decimal(precision, scale)`, or `None` on overflow.
    pub fn fit(self, precision: u8, scale: u8) -> Option<Decimal> {
        self.rescale(scale).filter(|fitted| fitted.precision() <= precision)
    }

    /// The whole part.
    pub fn trunc(self) -> i128 {
        self.units / 10_i128.pow(self.scale.into())
    }

    pub fn checked_add(self, other: Decimal, scale: u8) -> Option<Decimal> {
        let (a, b, common) = self.align(other);
        narrow(a + b, common, scale)
    }

    pub fn checked_mul(self, other: Decimal, scale: u8) -> Option<Decimal> {
        narrow(I256::from(self.units) * I256::from(other.units), self.scale + other.scale, scale)
    }

    /// Truncates, as SQL Server's division does. `None` also for a zero divisor.
    pub fn checked_div(self, other: Decimal, scale: u8) -> Option<Decimal> {
        let (up, down) = (scale.checked_add(other.scale)?, self.scale);
        // A dividend that passes 256 bits here would give a quotient past 38 digits.
        let dividend = I256::from(self.units).checked_mul(power(up.saturating_sub(down))?)?;
        let divisor = I256::from(other.units) * power(down.saturating_sub(up))?;
        narrow(dividend.checked_div(divisor)?, scale, scale)
    }

    /// Has the dividend's sign. `None` also for a zero divisor.
    pub fn checked_rem(self, other: Decimal, scale: u8) -> Option<Decimal> {
        let (a, b, common) = self.align(other);
        narrow(a.checked_rem(b)?, common, scale)
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        self.to_string().parse().expect("a decimal's text is a float's text")
    }

    /// Rounds the float's exact value half away from zero.
    pub fn from_f64(number: f64, scale: u8) -> Option<Decimal> {
        // Formatting rounds ties to even, so ask for digits well past any scale and round here.
        Decimal::parse_rounded(&format!("{number:.100}"), scale).ok()
    }

    /// Parses any number of fraction digits, rounding to `scale`.
    pub fn parse_rounded(text: &str, scale: u8) -> Result<Decimal, ParseDecimalError> {
        let (negative, whole, fraction) = split(text)?;
        let mut fraction = fraction.bytes().chain(std::iter::repeat(b'0'));
        let units = whole
            .bytes()
            .chain(fraction.by_ref().take(scale.into()))
            .try_fold(0_i128, |units, digit| units.checked_mul(10)?.checked_add((digit - b'0').into()));
        units
            .and_then(|units| units.checked_add((fraction.next() >= Some(b'5')).into()))
            .and_then(|units| Decimal::new(if negative { -units } else { units }, scale))
            .ok_or(ParseDecimalError::Overflow)
    }

    fn align(self, other: Decimal) -> (I256, I256, u8) {
        let scale = self.scale.max(other.scale);
        let widen = |number: Decimal| {
            I256::from(number.units) * I256::from(10_i128.pow((scale - number.scale).into()))
        };
        (widen(self), widen(other), scale)
    }
}

fn power(exponent: u8) -> Option<I256> {
    I256::new(10).checked_pow(exponent.into())
}

fn narrow(units: I256, from: u8, to: u8) -> Option<Decimal> {
    let units = if to >= from {
        units.checked_mul(power(to - from)?)?
    } else {
        let unit = power(from - to)?;
        (units + units.signum() * (unit / 2)) / unit
    };
    Decimal::new(units.try_into().ok()?, to)
}

/// The sign, and the digits before and after the point.
fn split(text: &str) -> Result<(bool, &str, &str), ParseDecimalError> {
    let text = text.trim_matches(' ');
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let valid = whole.len() + fraction.len() > 0
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    valid.then_some((text.starts_with('-'), whole, fraction)).ok_or(ParseDecimalError::Invalid)
}

#[derive(Debug, PartialEq, Eq)]
pub enum ParseDecimalError {
    /// Not an optional sign and digits around an optional point.
    Invalid,
    /// More than 38 digits.
    Overflow,
}

impl FromStr for Decimal {
    type Err = ParseDecimalError;

    /// Keeps the scale as written.
    fn from_str(text: &str) -> Result<Decimal, ParseDecimalError> {
        let scale = split(text)?.2.len().try_into().map_err(|_| ParseDecimalError::Overflow)?;
        Decimal::parse_rounded(text, scale)
    }
}

impl From<i64> for Decimal {
    fn from(number: i64) -> Decimal {
        Decimal { units: number.into(), scale: 0 }
    }
}

impl std::ops::Neg for Decimal {
    type Output = Decimal;

    fn neg(self) -> Decimal {
        Decimal { units: -self.units, ..self }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Decimal) -> Ordering {
        let (a, b, _) = self.align(*other);
        a.cmp(&b)
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Decimal) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Decimal) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.units < 0 { "-" } else { "" };
        let (units, unit) = (self.units.unsigned_abs(), 10_u128.pow(self.scale.into()));
        match usize::from(self.scale) {
            0 => write!(f, "{sign}{units}"),
            scale => write!(f, "{sign}{}.{:0scale$}", units / unit, units % unit),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Decimal {
        text.parse().unwrap()
    }

    #[test]
    fn arithmetic_is_exact_at_the_limits() {
        let nines = number(&"9".repeat(38));
        let almost_one = number(&format!("0.{}", "9".repeat(38)));
        for (result, expected) in [
            (number("-2.5").rescale(0), Some("-3")),
            (number("9.995").fit(3, 2), None),
            (number("0.001").fit(2, 2), Some("0.00")),
            (nines.checked_add(1.into(), 0), None),
            (almost_one.checked_mul(almost_one, 2), Some("1.00")),
            (number("2").checked_div(number("3.0"), 6), Some("0.666666")),
            (nines.checked_div(almost_one, 38), None),
            (nines.checked_div(0.into(), 0), None),
            (number("-7.5").checked_rem(2.into(), 1), Some("-1.5")),
            (Decimal::from_f64(0.125, 2), Some("0.13")),
            (Decimal::from_f64(f64::NAN, 2), None),
        ] {
            assert_eq!(result.map(|result| result.to_string()).as_deref(), expected);
        }
        assert_eq!("1".repeat(39).parse::<Decimal>(), Err(ParseDecimalError::Overflow));
        assert_eq!("1e3".parse::<Decimal>(), Err(ParseDecimalError::Invalid));
    }

    #[test]
    fn text_round_trips() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let units = random.i128(..) % 10_i128.pow(random.u32(..=38));
            let decimal = Decimal::new(units, random.u8(..=38)).unwrap();
            let parsed = number(&decimal.to_string());
            assert_eq!((parsed.units, parsed.scale), (units, decimal.scale));
        }
    }
}
