"""The functions that a Nomad client gives to a template: Go's own, consul-template 0.42's and Sprig 3.3's."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


GO = _names("""
    and call eq ge gt html index js le len lt ne not or print printf println slice urlquery
""")
CONSUL_TEMPLATE = _names("""
    add base64Decode base64Encode base64URLDecode base64URLEncode byKey byMeta byPort byTag caLeaf caRoots connect
    contains containsAll containsAny containsNone containsNotAll datacenters divide env envOrDefault executeTemplate
    explode explodeMap exportedServices file hmacSHA256Hex importedServices in indent join key keyExists
    keyOrDefault loop ls maximum md5sum mergeMap mergeMapWithOverride minimum modulo multiply mustEnv node nodes
    nomadService nomadServices nomadVar nomadVarExists nomadVarList nomadVarListSafe parseBool parseFloat parseInt
    parseJSON parseUint parseYAML partitions peerings pkiCert plugin regexMatch regexReplaceAll replaceAll safeLs
    safeTree scratch secret secrets service services sha256Hex sockaddr spew_dump spew_printf spew_sdump
    spew_sprintf split splitToMap subtract timestamp toJSON toJSONPretty toLower toTitle toTOML toUnescapedJSON
    toUnescapedJSONPretty toUpper toYAML tree trim trimPrefix trimSpace trimSuffix writeToFile
""")
# Each has the prefix `sprig_`.
SPRIG = _names("""
    abbrev abbrevboth add add1 add1f addf adler32sum ago all any append atoi b32dec b32enc b64dec b64enc base bcrypt
    biggest buildCustomCert camelcase cat ceil chunk clean coalesce compact concat contains decryptAES deepCopy
    deepEqual default derivePassword dict dig dir div divf duration durationRound empty encryptAES ext fail first
    float64 floor fromJson genCA genCAWithKey genPrivateKey genSelfSignedCert genSelfSignedCertWithKey genSignedCert
    genSignedCertWithKey get has hasKey hasPrefix hasSuffix hello htpasswd indent initial initials int int64 isAbs
    join kebabcase keys kindIs kindOf last list lower max maxf merge mergeOverwrite min minf mod mul mulf
    must_date_modify mustAppend mustChunk mustCompact mustDateModify mustDeepCopy mustFirst mustFromJson mustHas
    mustInitial mustLast mustMerge mustMergeOverwrite mustPrepend mustRegexFind mustRegexFindAll mustRegexMatch
    mustRegexReplaceAll mustRegexReplaceAllLiteral mustRegexSplit mustRest mustReverse mustSlice mustToDate
    mustToJson mustToPrettyJson mustToRawJson mustUniq mustWithout nindent nospace omit osBase osClean osDir osExt
    osIsAbs pick pluck plural prepend quote randInt regexFind regexFindAll regexMatch regexQuoteMeta regexReplaceAll
    regexReplaceAllLiteral regexSplit repeat replace rest reverse round semver semverCompare seq set sha1sum
    sha256sum sha512sum shuffle slice snakecase sortAlpha split splitList splitn squote sub subf substr swapcase
    ternary title toDate toDecimal toJson toPrettyJson toRawJson toString toStrings trim trimAll trimall trimPrefix
    trimSuffix trunc tuple typeIs typeIsLike typeOf uniq unixEpoch unset until untilStep untitle upper urlJoin
    urlParse values without wrap wrapWith
""")
# Nomad 1.6 has these too. consul-template has since dropped them, because their results vary.
SPRIG_DROPPED = _names("""
    date date_in_zone date_modify dateInZone dateModify env expandenv getHostByName htmlDate htmlDateInZone now
    randAlpha randAlphaNum randAscii randBytes randNumeric uuidv4
""")
KNOWN = GO | CONSUL_TEMPLATE | {f"sprig_{name}" for name in SPRIG}

DENIED_BY_DEFAULT = _names("executeTemplate plugin writeToFile")

# What people write out of habit, and the name that does the same here.
OTHER_NAMES = {
    "upper": "toUpper", "lower": "toLower", "title": "toTitle", "b64enc": "base64Encode", "b64dec": "base64Decode",
    "base64": "base64Encode", "fromJson": "parseJSON", "fromYaml": "parseYAML", "replace": "replaceAll",
    "sub": "subtract", "mul": "multiply", "div": "divide", "mod": "modulo", "getenv": "env", "now": "timestamp",
    "elif": "else if", "elsif": "else if", "elseif": "else if",
    "endif": "end", "endfor": "end", "endrange": "end", "endwith": "end", "for": "range", "nomadVariable": "nomadVar",
}  # fmt: skip
