# Recipes for finite fields, for their elements that are too large to be immediate, and for residues.

InstallImageRecipe( "finite field family", family -> IsFamily( family ) and IsFFEFamily( family ),
  Characteristic,
  function( p )
    STATICDATA.Require( IsPosInt( p ) and IsProbablyPrimeInt( p ), "a prime" );
    return FFEFamily( p );
  end );

InstallImageRecipe( "residue ring", ring -> IsZmodnZObjNonprimeCollection( ring ) and IsRing( ring ) and
                                            HasIsWholeFamily( ring ) and IsWholeFamily( ring ),
  Size,
  function( n )
    STATICDATA.Require( IsPosInt( n ), "a modulus" );
    return ZmodnZ( n );
  end );

InstallImageRecipe( "residue", x -> IsZmodnZObj( x ) and IsModulusRep( x ),
  x -> [ Int( x ), Characteristic( x ) ],
  function( data )
    STATICDATA.Require( IsList( data ) and Length( data ) = 2 and ForAll( data, IsInt ) and data[2] > 1,
                        "a residue and a modulus" );
    return ZmodnZObj( ElementsFamily( FamilyObj( ZmodnZ( data[2] ) ) ), data[1] );
  end );

InstallImageRecipe( "large finite field element", x -> IsFFE( x ) and IsCoeffsModConwayPolRep( x ),
  x -> rec( characteristic := Characteristic( x ), coefficients := List( x![1], IntFFE ) ),
  function( data )
    local p, d, coefficients;
    p := data.characteristic;
    d := Length( data.coefficients );
    STATICDATA.Require( IsPosInt( p ) and IsProbablyPrimeInt( p ) and d > 1 and ForAll( data.coefficients, IsInt ),
                        "a prime and coefficients" );
    coefficients := data.coefficients * Z( p ) ^ 0;
    if p <= 256 then
      ConvertToVectorRep( coefficients, p );
    fi;
    return Objectify( TypeObj( FFECONWAY.ZNC( p, d ) ), [ coefficients, d, fail ] );
  end );

# Coefficients of elements depend on the subfield, the defining polynomial and the basis, so all three are kept.
InstallImageRecipe( "finite field", F -> IsFFECollection( F ) and IsField( F ),
  function( F )
    local data;
    data := rec( characteristic := Characteristic( F ), degree := DegreeOverPrimeField( F ) );
    if DegreeOverPrimeField( LeftActingDomain( F ) ) > 1 then
      data.subfieldDegree := DegreeOverPrimeField( LeftActingDomain( F ) );
    fi;
    if HasRootOfDefiningPolynomial( F ) and RootOfDefiningPolynomial( F ) <> Z( data.characteristic, data.degree ) then
      data.root := RootOfDefiningPolynomial( F );
      data.primitiveRoot := PrimitiveRoot( F );
    fi;
    if HasBasis( F ) and not IsCanonicalBasis( Basis( F ) ) then
      data.basis := List( BasisVectors( Basis( F ) ) );
    fi;
    return data;
  end,
  function( data )
    local p, F, subfield;
    p := data.characteristic;
    STATICDATA.Require( IsPosInt( p ) and IsProbablyPrimeInt( p ) and IsPosInt( data.degree ), "a prime and a degree" );
    if Length( RecNames( data ) ) = 2 then
      return GF( p, data.degree );
    fi;
    subfield := GF( p );
    if IsBound( data.subfieldDegree ) then
      STATICDATA.Require( IsPosInt( data.subfieldDegree ) and data.degree mod data.subfieldDegree = 0, "a subfield" );
      subfield := GF( p, data.subfieldDegree );
    fi;
    # A new field, because GAP shares the one that GF gives.
    F := FieldByGenerators( subfield, [ Z( p, data.degree ) ] );
    if IsBound( data.root ) then
      STATICDATA.Require( data.root in F and data.primitiveRoot in F, "roots in the field" );
      SetRootOfDefiningPolynomial( F, data.root );
      SetPrimitiveRoot( F, data.primitiveRoot );
    fi;
    if IsBound( data.basis ) then
      SetBasis( F, Basis( F, data.basis ) );
    fi;
    return F;
  end );
